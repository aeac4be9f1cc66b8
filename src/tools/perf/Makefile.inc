bin_PROGRAMS += ucx_perftest
noinst_LTLIBRARIES += libperftest.la

ucx_perftest_SOURCES = src/tools/perf/main.cc
ucx_perftest_LDADD = libperftest.la libcli.la libreport.la libweft.la -ldl

# All but main(), for the tests to link too.
libperftest_la_SOURCES = \
    src/tools/perf/affinity.cc \
    src/tools/perf/affinity.h \
    src/tools/perf/arguments.cc \
    src/tools/perf/arguments.h \
    src/tools/perf/bare_drivers.cc \
    src/tools/perf/catalog.cc \
    src/tools/perf/catalog.h \
    src/tools/perf/clock.cc \
    src/tools/perf/clock.h \
    src/tools/perf/control.cc \
    src/tools/perf/control.h \
    src/tools/perf/driver.cc \
    src/tools/perf/driver.h \
    src/tools/perf/failure.cc \
    src/tools/perf/failure.h \
    src/tools/perf/launcher.cc \
    src/tools/perf/launcher.h \
    src/tools/perf/loops.cc \
    src/tools/perf/loops.h \
    src/tools/perf/memory.cc \
    src/tools/perf/memory.h \
    src/tools/perf/meter.cc \
    src/tools/perf/meter.h \
    src/tools/perf/options.cc \
    src/tools/perf/options.h \
    src/tools/perf/params.cc \
    src/tools/perf/params.h \
    src/tools/perf/payload.cc \
    src/tools/perf/payload.h \
    src/tools/perf/report.cc \
    src/tools/perf/report.h \
    src/tools/perf/session.cc \
    src/tools/perf/session.h \
    src/tools/perf/socket.cc \
    src/tools/perf/socket.h \
    src/tools/perf/ucp_connection.cc \
    src/tools/perf/ucp_connection.h \
    src/tools/perf/ucp_drivers.cc
