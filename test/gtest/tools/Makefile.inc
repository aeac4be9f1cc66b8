check_PROGRAMS += test/gtest/test_tools test/gtest/perftest_with_faults
TESTS += test/gtest/test_tools

test_gtest_test_tools_SOURCES = test/gtest/tools/perftest_parts.cc test/gtest/tools/perftest_runs.cc \
    test/gtest/tools/report.cc
test_gtest_test_tools_CPPFLAGS = $(AM_CPPFLAGS) -DPERFTEST='"$(abs_top_builddir)/ucx_perftest"' \
    -DPERFTEST_WITH_FAULTS='"$(abs_top_builddir)/test/gtest/perftest_with_faults"'
test_gtest_test_tools_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_tools_LDADD = $(ucx_perftest_LDADD) $(GTEST_LIBS)
EXTRA_test_gtest_test_tools_DEPENDENCIES = ucx_perftest test/gtest/perftest_with_faults

test_gtest_perftest_with_faults_SOURCES = $(ucx_perftest_SOURCES) \
    test/gtest/tools/perftest_faults.cc
test_gtest_perftest_with_faults_LDADD = $(ucx_perftest_LDADD)
test_gtest_perftest_with_faults_LDFLAGS = $(AM_LDFLAGS) \
    -Wl,--wrap=ucp_tag_send_nbx,--wrap=ucp_tag_send_sync_nbx,--wrap=ucp_stream_send_nbx \
    -Wl,--wrap=ucp_am_send_nbx,--wrap=ucp_put_nbx,--wrap=ucp_get_nbx,--wrap=ucp_atomic_op_nbx \
    -Wl,--wrap=_ZN4weft4perf14open_transportERKNS0_6ParamsE
