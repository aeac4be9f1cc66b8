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

check_PROGRAMS += test/tools/bench_with_faults
TESTS += test/tools/weft-bench.sh

test_tools_bench_with_faults_SOURCES = $(weft_bench_SOURCES) test/tools/bench_faults.cc
test_tools_bench_with_faults_LDADD = $(weft_bench_LDADD) -ldl
test_tools_bench_with_faults_LDFLAGS = $(AM_LDFLAGS) \
    -Wl,--wrap=_ZN4weft5agent8Transfer4postEv,--wrap=_ZNK4weft5agent10RegionInfo6blocksEmm
