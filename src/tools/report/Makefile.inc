# What the benchmarks share: progress, result files and plots. It needs only Weft's text functions.
noinst_LTLIBRARIES += libreport.la
libreport_la_SOURCES = \
    src/tools/report/chart.cc \
    src/tools/report/chart.h \
    src/tools/report/csv.cc \
    src/tools/report/json.cc \
    src/tools/report/outputs.cc \
    src/tools/report/outputs.h \
    src/tools/report/progress.cc \
    src/tools/report/progress.h \
    src/tools/report/sheet.cc \
    src/tools/report/sheet.h \
    src/tools/report/svg.cc
libreport_la_CPPFLAGS = $(AM_CPPFLAGS) $(NLOHMANN_JSON_CFLAGS)

bin_PROGRAMS += weft-plot
weft_plot_SOURCES = src/tools/plot/main.cc
weft_plot_LDADD = libcli.la libreport.la libucs_stateless.la
