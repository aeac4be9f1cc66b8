check_PROGRAMS += test/gtest/test_storage
TESTS += test/gtest/test_storage

# The agent's tests use the mock server too.
check_LTLIBRARIES += test/gtest/libstorage_support.la
test_gtest_libstorage_support_la_SOURCES = test/gtest/storage/support.cc test/gtest/storage/support.h
test_gtest_libstorage_support_la_CPPFLAGS = $(AM_CPPFLAGS) $(LIBCURL_CFLAGS)
test_gtest_libstorage_support_la_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_libstorage_support_la_LIBADD =

test_gtest_test_storage_SOURCES = test/gtest/storage/test_posix.cc
test_gtest_test_storage_CPPFLAGS = $(AM_CPPFLAGS) $(LIBCURL_CFLAGS)
test_gtest_test_storage_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_storage_LDADD = test/gtest/libstorage_support.la libweft_storage.la $(GTEST_LIBS)

if HAVE_LIBCURL
test_gtest_libstorage_support_la_SOURCES += test/gtest/storage/mock_server.cc \
    test/gtest/storage/mock_server.h
test_gtest_libstorage_support_la_LIBADD += -lssl $(LIBCURL_LIBS)
test_gtest_test_storage_SOURCES += test/gtest/storage/test_s3_mock.cc \
    test/gtest/storage/test_s3_profiles.cc test/gtest/storage/test_s3_server.cc
endif

check_PROGRAMS += test/tools/bench_with_faults
TESTS += test/tools/weft-bench.sh

test_tools_bench_with_faults_SOURCES = $(weft_bench_SOURCES) test/tools/bench_faults.cc
test_tools_bench_with_faults_LDADD = $(weft_bench_LDADD) -ldl
test_tools_bench_with_faults_LDFLAGS = $(AM_LDFLAGS) \
    -Wl,--wrap=_ZN4weft5agent8Transfer4postEv,--wrap=_ZNK4weft5agent10RegionInfo6blocksEmm
