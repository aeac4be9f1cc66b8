# The transfer agent: a C++ library of its own, on the public API of libucp. Its interface carries
# standard types and exceptions, so unlike libucp it shares the program's C++ run time.

pkginclude_HEADERS += src/weft/agent.hpp

# The storage back ends add their sources, flags and libraries to this. Tests can link it alone.
noinst_LTLIBRARIES += libweft_storage.la
libweft_storage_la_SOURCES = src/agent/backend.h src/agent/thread.h
nodist_EXTRA_libweft_storage_la_SOURCES = link-as-cxx.cc
libweft_storage_la_CPPFLAGS = $(AM_CPPFLAGS)
libweft_storage_la_CXXFLAGS = $(agent_cxxflags)
libweft_storage_la_LDFLAGS =
libweft_storage_la_LIBADD = libucs_stateless.la

# Libtool relinks it at installation, so it has to follow libucs in this list.
lib_LTLIBRARIES += libweft_agent.la
libweft_agent_la_SOURCES = \
    src/agent/abandoned_writes.h \
    src/agent/agent.cc \
    src/agent/connection.cc \
    src/agent/connection.h \
    src/agent/core.cc \
    src/agent/core.h \
    src/agent/directory.cc \
    src/agent/directory.h \
    src/agent/endpoint.cc \
    src/agent/endpoint.h \
    src/agent/engine.cc \
    src/agent/engine.h \
    src/agent/exchange.cc \
    src/agent/exchange.h \
    src/agent/inbox.cc \
    src/agent/inbox.h \
    src/agent/interval_tree.cc \
    src/agent/interval_tree.h \
    src/agent/metadata.cc \
    src/agent/metadata.h \
    src/agent/outbox.cc \
    src/agent/outbox.h \
    src/agent/plan.cc \
    src/agent/plan.h \
    src/agent/protocol.h \
    src/agent/recent_map.h \
    src/agent/region_record.cc \
    src/agent/region_record.h \
    src/agent/responder.cc \
    src/agent/responder.h \
    src/agent/secret.cc \
    src/agent/secret.h \
    src/agent/staging.cc \
    src/agent/staging.h \
    src/agent/stores.cc \
    src/agent/stores.h \
    src/agent/stream_post.cc \
    src/agent/stream_post.h \
    src/agent/system.cc \
    src/agent/system.h \
    src/agent/transfer_run.cc \
    src/agent/ucx.cc \
    src/agent/ucx.h \
    src/agent/worker.cc \
    src/agent/worker.h
libweft_agent_la_CXXFLAGS = $(agent_cxxflags)
libweft_agent_la_LIBADD = libweft_storage.la libucp.la libucs.la
libweft_agent_la_LDFLAGS = -version-info 0:0:0 -Wl,--enable-new-dtags -Wl,-rpath,'$$ORIGIN' \
    -Wl,-Bsymbolic-functions -Wl,-z,nodelete -Wl,--version-script=$(srcdir)/src/agent/exports.map
EXTRA_libweft_agent_la_DEPENDENCIES = src/agent/exports.map

agent_cxxflags = $(AM_CXXFLAGS) -fvisibility=hidden -fvisibility-inlines-hidden
