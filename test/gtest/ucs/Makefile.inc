check_PROGRAMS += test/gtest/test_ucs
TESTS += test/gtest/test_ucs

test_gtest_test_ucs_SOURCES = \
    test/gtest/ucs/log_capture.h \
    test/gtest/ucs/test_chores.cc \
    test/gtest/ucs/test_config.cc \
    test/gtest/ucs/test_containers.cc \
    test/gtest/ucs/test_rcache.cc \
    test/gtest/ucs/test_sys.cc \
    test/gtest/ucs/test_threads.cc \
    test/gtest/ucs/test_tls.cc \
    test/gtest/ucs/test_values.cc \
    test/gtest/ucs/waiting.h
test_gtest_test_ucs_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_ucs_LDADD = libweft.la $(GTEST_LIBS)
