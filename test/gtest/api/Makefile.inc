# The public API, through the shared libraries. To run the same program on OpenUCX:
#   LD_PRELOAD="$UCX/lib/libucp.so.0 $UCX/lib/libucs.so.0" test/gtest/test_api

check_PROGRAMS += test/gtest/test_api
TESTS += test/gtest/test_api

check_LTLIBRARIES += test/gtest/libsupport.la
test_gtest_libsupport_la_SOURCES = \
    test/gtest/api/support/am.cc \
    test/gtest/api/support/am.h \
    test/gtest/api/support/base.cc \
    test/gtest/api/support/base.h \
    test/gtest/api/support/buffer.cc \
    test/gtest/api/support/buffer.h \
    test/gtest/api/support/counters.cc \
    test/gtest/api/support/counters.h \
    test/gtest/api/support/endings.h \
    test/gtest/api/support/memory.cc \
    test/gtest/api/support/memory.h \
    test/gtest/api/support/namespaces.cc \
    test/gtest/api/support/namespaces.h \
    test/gtest/api/support/node.cc \
    test/gtest/api/support/node.h \
    test/gtest/api/support/payload.h \
    test/gtest/api/support/process.cc \
    test/gtest/api/support/process.h \
    test/gtest/api/support/request.cc \
    test/gtest/api/support/request.h \
    test/gtest/api/support/threads.cc \
    test/gtest/api/support/threads.h
test_gtest_libsupport_la_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)

test_gtest_test_api_SOURCES = \
    test/gtest/api/test_am_stream.cc \
    test/gtest/api/test_clients.cc \
    test/gtest/api/test_context.cc \
    test/gtest/api/test_cores.cc \
    test/gtest/api/test_datatype.cc \
    test/gtest/api/test_deprecated.cc \
    test/gtest/api/test_endpoint.cc \
    test/gtest/api/test_explain.cc \
    test/gtest/api/test_jobs.cc \
    test/gtest/api/test_listener.cc \
    test/gtest/api/test_matrix.cc \
    test/gtest/api/test_progress.cc \
    test/gtest/api/test_request.cc \
    test/gtest/api/test_rma.cc \
    test/gtest/api/test_stress.cc \
    test/gtest/api/test_tag.cc \
    test/gtest/api/test_thread.cc
test_gtest_test_api_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_api_LDADD = test/gtest/libsupport.la libucp.la libucs.la $(GTEST_LIBS) -ldl
