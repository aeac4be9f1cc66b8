bin_PROGRAMS += weft-run
weft_run_SOURCES = src/tools/run/main.cc src/tools/run/environment.h src/tools/run/environment.cc \
    src/tools/run/wheels.h src/tools/run/wheels.cc
weft_run_CPPFLAGS = $(AM_CPPFLAGS) -DWEFT_BIN_TO_LIB='"$(BIN_TO_LIB)"'
