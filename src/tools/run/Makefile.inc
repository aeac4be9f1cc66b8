bin_PROGRAMS += weft-run
weft_run_SOURCES = \
    src/tools/run/command.cc src/tools/run/command.h \
    src/tools/run/environment.cc src/tools/run/environment.h \
    src/tools/run/hosts.cc src/tools/run/hosts.h \
    src/tools/run/main.cc \
    src/tools/run/mca.cc src/tools/run/mca.h \
    src/tools/run/watcher.cc src/tools/run/watcher.h \
    src/tools/run/wheels.cc src/tools/run/wheels.h
weft_run_CPPFLAGS = $(AM_CPPFLAGS) -DWEFT_BIN_TO_LIB='"$(BIN_TO_LIB)"'
weft_run_LDADD = libcli.la libucs_stateless.la
