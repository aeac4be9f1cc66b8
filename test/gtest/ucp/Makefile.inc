check_PROGRAMS += test/gtest/test_ucp
TESTS += test/gtest/test_ucp

test_gtest_test_ucp_SOURCES = \
    test/gtest/ucp/samples.h \
    test/gtest/ucp/scripted.cc \
    test/gtest/ucp/scripted.h \
    test/gtest/ucp/test_descriptor.cc \
    test/gtest/ucp/test_explain.cc \
    test/gtest/ucp/test_inputs.cc \
    test/gtest/ucp/test_messages.cc \
    test/gtest/ucp/test_plan.cc \
    test/gtest/ucp/test_protocols.cc \
    test/gtest/ucp/test_send_tuner.cc
test_gtest_test_ucp_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_ucp_LDADD = libweft.la $(GTEST_LIBS)
