# The ROCm back end, a module that libucp loads on demand. It links nothing of AMD's.

if HAVE_ROCM
module_LTLIBRARIES += weft/libweft_rocm.la
endif

weft_libweft_rocm_la_SOURCES = \
    src/uct/rocm/hsa.cc \
    src/uct/rocm/hsa.h \
    src/uct/rocm/memory.cc \
    src/uct/rocm/memory.h \
    src/uct/rocm/module.cc \
    src/uct/rocm/null_streams.cc \
    src/uct/rocm/pointer.cc \
    src/uct/rocm/pointer.h \
    src/uct/rocm/runtime.cc \
    src/uct/rocm/runtime.h \
    src/uct/rocm/stream.cc \
    src/uct/rocm/stream.h
weft_libweft_rocm_la_CPPFLAGS = $(AM_CPPFLAGS) $(ROCM_CPPFLAGS)
weft_libweft_rocm_la_CXXFLAGS = $(MODULE_CXXFLAGS)
weft_libweft_rocm_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_libweft_rocm_la_LIBADD = libgpukit.la -ldl
EXTRA_weft_libweft_rocm_la_DEPENDENCIES = src/module.map
