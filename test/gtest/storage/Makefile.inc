check_PROGRAMS += test/gtest/test_storage
TESTS += test/gtest/test_storage

test_gtest_test_storage_SOURCES = test/gtest/storage/support.cc test/gtest/storage/support.h \
    test/gtest/storage/test_posix.cc
test_gtest_test_storage_CPPFLAGS = $(AM_CPPFLAGS) $(LIBCURL_CFLAGS)
test_gtest_test_storage_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_storage_LDADD = libweft_storage.la $(GTEST_LIBS)

if HAVE_LIBCURL
test_gtest_test_storage_SOURCES += test/gtest/storage/mock_server.cc \
    test/gtest/storage/mock_server.h test/gtest/storage/test_s3_mock.cc \
    test/gtest/storage/test_s3_server.cc
test_gtest_test_storage_LDADD += -lssl
endif

# They need SeaweedFS, so .ci/run starts them and `make check` does not.
EXTRA_DIST += test/storage/s3.sh test/storage/with-s3.sh
