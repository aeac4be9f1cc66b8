# What every GPU module is built from. Each has its own copy.

noinst_LTLIBRARIES += libgpukit.la
libgpukit_la_SOURCES = \
    $(module_support_sources) \
    src/uct/gpu/kit/edge.cc \
    src/uct/gpu/kit/edge.h \
    src/uct/gpu/kit/mappings.h \
    src/uct/gpu/kit/marked_queue.cc \
    src/uct/gpu/kit/marked_queue.h \
    src/uct/gpu/kit/module.cc \
    src/uct/gpu/kit/module.h \
    src/uct/gpu/kit/shared_pins.h
libgpukit_la_CXXFLAGS = $(MODULE_CXXFLAGS)
libgpukit_la_LDFLAGS =
