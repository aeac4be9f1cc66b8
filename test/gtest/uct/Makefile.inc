check_PROGRAMS += test/gtest/test_uct
TESTS += test/gtest/test_uct

test_gtest_test_uct_SOURCES = \
    test/gtest/uct/link_fixture.h \
    test/gtest/uct/mover_fixture.h \
    test/gtest/uct/relay.cc \
    test/gtest/uct/relay.h \
    test/gtest/uct/stack.h \
    test/gtest/uct/support.cc \
    test/gtest/uct/support.h \
    test/gtest/uct/test_address.cc \
    test/gtest/uct/test_bounce_buffer.cc \
    test/gtest/uct/test_handshake.cc \
    test/gtest/uct/test_job.cc \
    test/gtest/uct/test_link.cc \
    test/gtest/uct/test_memory_domain.cc \
    test/gtest/uct/test_mover.cc \
    test/gtest/uct/test_relayed.cc \
    test/gtest/uct/test_send_pool.cc \
    test/gtest/uct/test_skew.cc \
    test/gtest/uct/test_traffic_meter.cc \
    test/gtest/uct/test_wakeup.cc
test_gtest_test_uct_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_uct_LDADD = libweft.la $(GTEST_LIBS) -ldl
