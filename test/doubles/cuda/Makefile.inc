EXTRA_DIST += test/doubles/cuda/README.md

if HAVE_CUDA
check_LTLIBRARIES += test/doubles/cuda/libcuda.la

test_doubles_cuda_libcuda_la_SOURCES = \
    test/doubles/cuda/address_space.cc \
    test/doubles/cuda/address_space.h \
    test/doubles/cuda/contexts.cc \
    test/doubles/cuda/controls.h \
    test/doubles/cuda/driver.cc \
    test/doubles/cuda/driver.h \
    test/doubles/cuda/memory.cc \
    test/doubles/cuda/streams.cc
test_doubles_cuda_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
# Without -rpath, Libtool would make a static archive.
test_doubles_cuda_libcuda_la_LDFLAGS = -rpath /never/installed -version-info 1:0:0 \
    -Wl,-Bsymbolic -Wl,-z,nodelete
endif
