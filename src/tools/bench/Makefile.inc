bin_PROGRAMS += weft-bench

weft_bench_SOURCES = \
    src/tools/bench/arguments.cc \
    src/tools/bench/arguments.h \
    src/tools/bench/buffer.cc \
    src/tools/bench/buffer.h \
    src/tools/bench/main.cc \
    src/tools/bench/options.cc \
    src/tools/bench/options.h \
    src/tools/bench/peer.cc \
    src/tools/bench/peer.h \
    src/tools/bench/report.cc \
    src/tools/bench/report.h \
    src/tools/bench/storage.cc \
    src/tools/bench/sweep.cc \
    src/tools/bench/sweep.h \
    src/tools/bench/target.h
weft_bench_LDADD = libcli.la libreport.la libucs_stateless.la libweft_agent.la
