# The transfer agent: a C++ library of its own, on the public API of libucp. Its interface carries
# standard types and exceptions, so unlike libucp it shares the program's C++ run time.

pkginclude_HEADERS += src/weft/agent.hpp

# The storage back ends add their sources, flags and libraries to this. Tests can link it alone.
noinst_LTLIBRARIES += libweft_storage.la
libweft_storage_la_SOURCES = src/agent/backend.h
nodist_EXTRA_libweft_storage_la_SOURCES = link-as-cxx.cc
libweft_storage_la_CPPFLAGS = $(AM_CPPFLAGS)
libweft_storage_la_CXXFLAGS = $(agent_cxxflags)
libweft_storage_la_LDFLAGS =
libweft_storage_la_LIBADD =

agent_cxxflags = $(AM_CXXFLAGS) -fvisibility=hidden -fvisibility-inlines-hidden
