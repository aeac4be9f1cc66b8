# The CUDA back end, a module that libucp loads on demand. It links nothing of NVIDIA's.

if HAVE_CUDA
module_LTLIBRARIES += weft/libweft_cuda.la
endif

weft_libweft_cuda_la_SOURCES = \
    src/uct/cuda/base/context.cc \
    src/uct/cuda/base/context.h \
    src/uct/cuda/base/cuda_mem.cc \
    src/uct/cuda/base/cuda_mem.h \
    src/uct/cuda/base/driver.cc \
    src/uct/cuda/base/driver.h \
    src/uct/cuda/base/idle_probe.cc \
    src/uct/cuda/base/idle_probe.h \
    src/uct/cuda/base/kernel_access.cc \
    src/uct/cuda/base/kernel_access.h \
    src/uct/cuda/base/memops.cc \
    src/uct/cuda/base/memops.h \
    src/uct/cuda/base/pointer.cc \
    src/uct/cuda/base/pointer.h \
    src/uct/cuda/base/vmm.cc \
    src/uct/cuda/base/vmm.h \
    src/uct/cuda/cuda_copy/copies.cc \
    src/uct/cuda/cuda_copy/copies.h \
    src/uct/cuda/cuda_copy/gates.cc \
    src/uct/cuda/cuda_copy/gates.h \
    src/uct/cuda/cuda_copy/kernels.cc \
    src/uct/cuda/cuda_copy/kernels.h \
    src/uct/cuda/cuda_copy/pins.cc \
    src/uct/cuda/cuda_copy/pins.h \
    src/uct/cuda/cuda_copy/ptx.h \
    src/uct/cuda/cuda_copy/queue.cc \
    src/uct/cuda/cuda_copy/queue.h \
    src/uct/cuda/cuda_copy/route.cc \
    src/uct/cuda/cuda_copy/route.h \
    src/uct/cuda/cuda_copy/server.cc \
    src/uct/cuda/cuda_copy/server.h \
    src/uct/cuda/cuda_copy/stream.cc \
    src/uct/cuda/cuda_copy/stream.h \
    src/uct/cuda/cuda_copy/stream_words.h \
    src/uct/cuda/cuda_ipc/pools.cc \
    src/uct/cuda/cuda_ipc/pools.h \
    src/uct/cuda/cuda_ipc/sharing.cc \
    src/uct/cuda/cuda_ipc/sharing.h \
    src/uct/cuda/module.cc
weft_libweft_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
weft_libweft_cuda_la_CXXFLAGS = $(MODULE_CXXFLAGS)
weft_libweft_cuda_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_libweft_cuda_la_LIBADD = libgpukit.la -ldl
EXTRA_weft_libweft_cuda_la_DEPENDENCIES = src/module.map
