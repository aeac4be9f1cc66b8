libweft_storage_la_SOURCES += \
    src/agent/storage/posix/backend.cc \
    src/agent/storage/posix/pool.cc \
    src/agent/storage/posix/ring.cc \
    src/agent/storage/posix/work.cc \
    src/agent/storage/posix/work.h \
    src/agent/storage/settings_reader.cc \
    src/agent/storage/settings_reader.h
libweft_storage_la_CPPFLAGS += $(LIBURING_CFLAGS) $(LIBCURL_CFLAGS)
libweft_storage_la_LIBADD += $(LIBURING_LIBS) $(LIBCURL_LIBS)

if HAVE_LIBCURL
libweft_storage_la_SOURCES += \
    src/agent/storage/s3/attempt.cc \
    src/agent/storage/s3/attempt.h \
    src/agent/storage/s3/backend.cc \
    src/agent/storage/s3/client.cc \
    src/agent/storage/s3/client.h \
    src/agent/storage/s3/config.cc \
    src/agent/storage/s3/config.h \
    src/agent/storage/s3/extents.cc \
    src/agent/storage/s3/extents.h \
    src/agent/storage/s3/profile.cc \
    src/agent/storage/s3/profile.h \
    src/agent/storage/s3/signature.cc \
    src/agent/storage/s3/signature.h \
    src/agent/storage/s3/work.cc \
    src/agent/storage/s3/work.h
else
libweft_storage_la_SOURCES += src/agent/storage/no_s3.cc
endif
