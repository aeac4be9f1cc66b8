# The transfer agent, through its shared library. Its vram is the stand-in driver's, unless
# WEFT_REAL_GPU is set.

check_PROGRAMS += test/gtest/test_agent
TESTS += test/gtest/test_agent

test_gtest_test_agent_SOURCES = \
    test/gtest/agent/support.cc \
    test/gtest/agent/support.h \
    test/gtest/agent/test_admission.cc \
    test/gtest/agent/test_delivery.cc \
    test/gtest/agent/test_life.cc \
    test/gtest/agent/test_receives.cc \
    test/gtest/agent/test_stopped.cc \
    test/gtest/agent/test_stores.cc \
    test/gtest/agent/test_transfers.cc
test_gtest_test_agent_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) -I$(top_srcdir)/test
test_gtest_test_agent_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_agent_LDADD = test/gtest/libsupport.la libweft_agent.la libucp.la libucs.la \
    $(GTEST_LIBS) -ldl

if HAVE_LIBCURL
test_gtest_test_agent_SOURCES += test/gtest/agent/objects.h
test_gtest_test_agent_CPPFLAGS += -DWEFT_TEST_MOCK_S3
test_gtest_test_agent_LDADD += test/gtest/libstorage_support.la
endif

if HAVE_CUDA
test_gtest_test_agent_SOURCES += test/gtest/agent/test_streams.cc test/gtest/agent/test_vram.cc \
    test/gtest/agent/vram.h test/gtest/gpu/gpu.cc test/gtest/gpu/cuda_gpu.cc \
    test/gtest/gpu/cuda_streams.cc
EXTRA_test_gtest_test_agent_DEPENDENCIES = test/doubles/cuda/libcuda.la weft/libweft_cuda.la
endif
