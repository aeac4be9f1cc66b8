# The Level Zero back end, a module that libucp loads on demand. It links nothing of Intel's.

if HAVE_ZE
module_LTLIBRARIES += weft/libweft_ze.la
endif

weft_libweft_ze_la_SOURCES = \
    src/uct/ze/descriptors.h \
    src/uct/ze/loader.cc \
    src/uct/ze/loader.h \
    src/uct/ze/machine.cc \
    src/uct/ze/machine.h \
    src/uct/ze/memory.cc \
    src/uct/ze/memory.h \
    src/uct/ze/module.cc \
    src/uct/ze/queue.cc \
    src/uct/ze/queue.h \
    src/uct/ze/sharing.cc \
    src/uct/ze/sharing.h
weft_libweft_ze_la_CPPFLAGS = $(AM_CPPFLAGS) $(ZE_CPPFLAGS)
weft_libweft_ze_la_CXXFLAGS = $(MODULE_CXXFLAGS)
weft_libweft_ze_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_libweft_ze_la_LIBADD = libgpukit.la -ldl
EXTRA_weft_libweft_ze_la_DEPENDENCIES = src/module.map
