if HAVE_CUDA
check_LTLIBRARIES += test/doubles/cuda/libcuda.la
gpu_doubles += test/doubles/cuda/libcuda.la weft/libweft_cuda.la

test_doubles_cuda_libcuda_la_SOURCES = \
    test/doubles/cuda/contexts.cc \
    test/doubles/cuda/driver.cc \
    test/doubles/cuda/driver.h \
    test/doubles/cuda/graphs.cc \
    test/doubles/cuda/kernels.cc \
    test/doubles/cuda/memory.cc \
    test/doubles/cuda/pools.cc \
    test/doubles/cuda/streams.cc
test_doubles_cuda_libcuda_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS) $(CUDA_CPPFLAGS)
test_doubles_cuda_libcuda_la_LIBADD = test/doubles/gpu/libparts.la
test_doubles_cuda_libcuda_la_LDFLAGS = $(GPU_DOUBLE_LDFLAGS) $(GPU_DOUBLE_EXPORTS) -version-info 1:0:0
endif
