# GPU memory. One program runs on whichever libcuda.so.1 it finds: on-double.sh gives it the
# stand-in, and on-hardware.sh the real driver.

EXTRA_DIST += test/gtest/gpu/on-double.sh test/gtest/gpu/on-hardware.sh test/tools/perftest-gpu.sh

if HAVE_CUDA
check_PROGRAMS += test/gtest/test_gpu
TESTS += test/gtest/gpu/on-double.sh test/gtest/gpu/on-hardware.sh test/tools/perftest-gpu.sh
endif

test_gtest_test_gpu_SOURCES = \
    test/gtest/gpu/area.cc \
    test/gtest/gpu/area.h \
    test/gtest/gpu/driver.cc \
    test/gtest/gpu/driver.h \
    test/gtest/gpu/fixture.cc \
    test/gtest/gpu/fixture.h \
    test/gtest/gpu/module.cc \
    test/gtest/gpu/module.h \
    test/gtest/gpu/test_device.cc \
    test/gtest/gpu/test_lists.cc \
    test/gtest/gpu/test_matrix.cc \
    test/gtest/gpu/test_processes.cc \
    test/gtest/gpu/test_promises.cc
test_gtest_test_gpu_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) -I$(top_srcdir)/test
test_gtest_test_gpu_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_gpu_LDADD = test/gtest/libsupport.la libucp.la libucs.la $(GTEST_LIBS) -ldl
EXTRA_test_gtest_test_gpu_DEPENDENCIES = test/doubles/cuda/libcuda.la weft/libweft_cuda.la
