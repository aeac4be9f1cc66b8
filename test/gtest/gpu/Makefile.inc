# GPU memory. Each run of one program tests one vendor, on whichever driver it finds: on-double.sh
# gives it each stand-in, and on-hardware.sh the real drivers.

gpu_scripts = test/gtest/gpu/on-double.sh test/gtest/gpu/on-hardware.sh \
    test/tools/perftest-gpu.sh test/tools/gpu-drivers.sh test/install/gpu-modules.sh

if HAVE_GPU
check_PROGRAMS += test/gtest/test_gpu
TESTS += $(gpu_scripts)
endif

test_gtest_test_gpu_SOURCES = \
    test/gtest/gpu/area.cc \
    test/gtest/gpu/area.h \
    test/gtest/gpu/choice.cc \
    test/gtest/gpu/fixture.cc \
    test/gtest/gpu/fixture.h \
    test/gtest/gpu/gpu.cc \
    test/gtest/gpu/gpu.h \
    test/gtest/gpu/module.cc \
    test/gtest/gpu/module.h \
    test/gtest/gpu/stopped_timers.cc \
    test/gtest/gpu/stopped_timers.h \
    test/gtest/gpu/test_blocked_driver.cc \
    test/gtest/gpu/test_device.cc \
    test/gtest/gpu/test_late_copies.cc \
    test/gtest/gpu/test_lists.cc \
    test/gtest/gpu/test_mappings.cc \
    test/gtest/gpu/test_matrix.cc \
    test/gtest/gpu/test_modules.cc \
    test/gtest/gpu/test_node.cc \
    test/gtest/gpu/test_paths.cc \
    test/gtest/gpu/test_processes.cc \
    test/gtest/gpu/test_promises.cc \
    test/gtest/gpu/test_streams.cc \
    test/gtest/gpu/test_unshared.cc \
    test/gtest/gpu/test_rdma.cc
if HAVE_CUDA
test_gtest_test_gpu_SOURCES += test/gtest/gpu/cuda_gpu.cc test/gtest/gpu/cuda_gpu.h \
    test/gtest/gpu/cuda_streams.cc test/gtest/gpu/cuda_streams.h \
    test/gtest/gpu/test_cuda_routes.cc test/gtest/gpu/test_cuda_stream_order.cc \
    test/gtest/gpu/enqueued.h test/gtest/gpu/test_cuda_stream_failures.cc \
    test/gtest/gpu/test_cuda.cc test/gtest/gpu/test_cuda_guest.cc \
    test/gtest/gpu/test_cuda_fabric.cc test/gtest/gpu/test_cuda_handovers.cc \
    test/gtest/gpu/test_cuda_handles.cc test/gtest/gpu/test_cuda_kernel_lists.cc
endif
if HAVE_ROCM
test_gtest_test_gpu_SOURCES += test/gtest/gpu/rocm_gpu.cc test/gtest/gpu/rocm_gpu.h \
    test/gtest/gpu/test_rocm.cc test/gtest/gpu/test_rocm_guest.cc
endif
if HAVE_ZE
test_gtest_test_gpu_SOURCES += test/gtest/gpu/ze_gpu.cc test/gtest/gpu/ze_gpu.h \
    test/gtest/gpu/test_ze.cc test/gtest/gpu/test_ze_ipc.cc
endif
test_gtest_test_gpu_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) $(ROCM_CPPFLAGS) $(ZE_CPPFLAGS) \
    -I$(top_srcdir)/test
test_gtest_test_gpu_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_gtest_test_gpu_LDADD = test/gtest/libsupport.la libucp.la libucs.la $(GTEST_LIBS) -ldl
EXTRA_test_gtest_test_gpu_DEPENDENCIES = $(gpu_doubles)
