libweft_la_SOURCES += \
    src/ucs/base/bytes.h \
    src/ucs/base/error.h \
    src/ucs/base/hash.cc \
    src/ucs/base/hash.h \
    src/ucs/base/pinned.h \
    src/ucs/containers/block_pool.cc \
    src/ucs/containers/block_pool.h \
    src/ucs/containers/id_table.h \
    src/ucs/containers/keyed_queues.h \
    src/ucs/containers/list.h \
    src/ucs/sys/clock.h \
    src/ucs/sys/events.cc \
    src/ucs/sys/events.h \
    src/ucs/sys/fd.cc \
    src/ucs/sys/fd.h \
    src/ucs/sys/mapping.cc \
    src/ucs/sys/mapping.h \
    src/ucs/sys/network.cc \
    src/ucs/sys/network.h \
    src/ucs/sys/service.cc \
    src/ucs/sys/service.h \
    src/ucs/sys/socket.cc \
    src/ucs/sys/socket.h \
    src/ucs/sys/spin.h
