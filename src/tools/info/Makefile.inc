bin_PROGRAMS += ucx_info
ucx_info_SOURCES = \
    src/tools/info/devices.cc \
    src/tools/info/devices.h \
    src/tools/info/doctor.cc \
    src/tools/info/doctor.h \
    src/tools/info/explain.cc \
    src/tools/info/explain.h \
    src/tools/info/handles.cc \
    src/tools/info/handles.h \
    src/tools/info/line.cc \
    src/tools/info/line.h \
    src/tools/info/main.cc \
    src/tools/info/nvlink.cc \
    src/tools/info/nvlink.h \
    src/tools/info/options.cc \
    src/tools/info/options.h \
    src/tools/info/siblings.cc \
    src/tools/info/siblings.h
ucx_info_CPPFLAGS = $(AM_CPPFLAGS) -DWEFT_BIN_TO_PREFIX='"$(BIN_TO_PREFIX)"' \
    -DWEFT_BUILD_FLAGS='"$(strip $(CXXFLAGS) $(SANITIZER_FLAGS) $(LTO_FLAGS))"'
ucx_info_LDADD = libcli.la libweft.la

TESTS += test/install/ucx_info.sh
