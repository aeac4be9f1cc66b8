libweft_la_SOURCES += \
    src/ucs/base/bytes.h \
    src/ucs/base/error.h \
    src/ucs/base/non_movable.h \
    src/ucs/base/quota.h \
    src/ucs/base/status.cc \
    src/ucs/base/status.h \
    src/ucs/base/text.cc \
    src/ucs/base/text.h \
    src/ucs/containers/block_pool.h \
    src/ucs/containers/id_table.h \
    src/ucs/containers/keyed_queues.h \
    src/ucs/containers/list.h \
    src/ucs/containers/received_ranges.h \
    src/ucs/memory/memtype_cache.cc \
    src/ucs/memory/memtype_cache.h \
    src/ucs/memory/rcache.cc \
    src/ucs/memory/rcache.h \
    src/ucs/memory/type_names.cc \
    src/ucs/memory/type_names.h \
    src/ucs/memory/unmap_watcher.cc \
    src/ucs/memory/unmap_watcher.h \
    src/ucs/os/birthplace.h \
    src/ucs/os/clock.h \
    src/ucs/os/events.cc \
    src/ucs/os/events.h \
    src/ucs/os/exit.cc \
    src/ucs/os/exit.h \
    src/ucs/os/far_copy.cc \
    src/ucs/os/far_copy.h \
    src/ucs/os/fd.cc \
    src/ucs/os/fd.h \
    src/ucs/os/fork.cc \
    src/ucs/os/fork.h \
    src/ucs/os/hash.cc \
    src/ucs/os/hash.h \
    src/ucs/os/log.cc \
    src/ucs/os/log.h \
    src/ucs/os/mapping.cc \
    src/ucs/os/mapping.h \
    src/ucs/os/network.cc \
    src/ucs/os/network.h \
    src/ucs/os/service.cc \
    src/ucs/os/service.h \
    src/ucs/os/signals.h \
    src/ucs/os/socket.cc \
    src/ucs/os/socket.h \
    src/ucs/os/string_move.cc \
    src/ucs/os/string_move.h \
    src/ucs/os/spin.h \
    src/ucs/os/tls.h \
    src/ucs/os/tls_socket.cc \
    src/ucs/os/tls_socket.h \
    src/ucs/threads/copy_threads.cc \
    src/ucs/threads/copy_threads.h \
    src/ucs/threads/cpu_usage.cc \
    src/ucs/threads/cpu_usage.h \
    src/ucs/threads/fair_mutex.h \
    src/ucs/threads/spare_cores.cc \
    src/ucs/threads/spare_cores.h \
    src/ucs/threads/thread_pool.cc \
    src/ucs/threads/thread_pool.h

if HAVE_OPENSSL
libweft_la_SOURCES += src/ucs/os/openssl.h src/ucs/os/tls.cc
libweft_la_CXXFLAGS += $(OPENSSL_CFLAGS)
else
libweft_la_SOURCES += src/ucs/os/no_tls.cc
endif

# The sources that keep no state, so that a second copy in a process does no harm. The agent and the
# tools that do not link libweft.la compile them in. buildlib/check-includes.sh lists their headers.
noinst_LTLIBRARIES += libucs_stateless.la
libucs_stateless_la_SOURCES = \
    src/ucs/base/text.cc \
    src/ucs/config/text_file.cc \
    src/ucs/os/events.cc \
    src/ucs/os/fd.cc \
    src/ucs/os/hash.cc
libucs_stateless_la_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility=hidden
