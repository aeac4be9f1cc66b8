# The stand-in GPU drivers, and the parts that each has a copy of.

check_LTLIBRARIES += test/doubles/gpu/libparts.la
test_doubles_gpu_libparts_la_SOURCES = \
    test/doubles/gpu/address_space.cc \
    test/doubles/gpu/address_space.h \
    test/doubles/gpu/allocations.cc \
    test/doubles/gpu/allocations.h \
    test/doubles/gpu/controls.h \
    test/doubles/gpu/frame.cc \
    test/doubles/gpu/frame.h \
    test/doubles/gpu/node.h \
    test/doubles/gpu/streams.cc \
    test/doubles/gpu/streams.h
test_doubles_gpu_libparts_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS)
test_doubles_gpu_libparts_la_LDFLAGS =

GPU_DOUBLE_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test
# Without -rpath, Libtool would make a static archive.
GPU_DOUBLE_LDFLAGS = -rpath /never/installed -Wl,-Bsymbolic -Wl,-z,nodelete
GPU_DOUBLE_EXPORTS = -Wl,--version-script=$(srcdir)/test/doubles/gpu/exports.map

# Each stand-in adds itself and its module.
gpu_doubles =

include test/doubles/cuda/Makefile.inc
include test/doubles/rocm/Makefile.inc
include test/doubles/ze/Makefile.inc
