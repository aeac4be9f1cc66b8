# What only the verbs transport does. test/rdma/on-double.sh runs it on the stand-in adapters, with
# the suites that all transports share, and test/rdma/in-guest.sh on Soft-RoCE.

if HAVE_VERBS
check_PROGRAMS += test/gtest/test_rdma
TESTS += test/rdma/on-double.sh
endif

test_gtest_test_rdma_SOURCES = \
    test/gtest/rdma/fabric.cc \
    test/gtest/rdma/fabric.h \
    test/gtest/rdma/test_adapters.cc \
    test/gtest/rdma/test_fabric.cc
test_gtest_test_rdma_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test
test_gtest_test_rdma_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_rdma_LDADD = test/gtest/libsupport.la libucp.la libucs.la $(GTEST_LIBS) -ldl
