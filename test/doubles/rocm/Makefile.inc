if HAVE_ROCM
rocm_doubles = test/doubles/rocm/5/libhsa-runtime64.la test/doubles/rocm/5/libamdhip64.la \
    test/doubles/rocm/6/libhsa-runtime64.la test/doubles/rocm/6/libamdhip64.la
check_LTLIBRARIES += test/doubles/rocm/libcalls.la $(rocm_doubles)
gpu_doubles += $(rocm_doubles) weft/libweft_rocm.la

test_doubles_rocm_libcalls_la_SOURCES = \
    test/doubles/rocm/calls.cc \
    test/doubles/rocm/hsa.cc \
    test/doubles/rocm/mappings.cc \
    test/doubles/rocm/release.h \
    test/doubles/rocm/runtime.h \
    test/doubles/rocm/streams.cc
test_doubles_rocm_libcalls_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS) $(ROCM_CPPFLAGS)
test_doubles_rocm_libcalls_la_LIBADD = test/doubles/gpu/libparts.la
test_doubles_rocm_libcalls_la_LDFLAGS =

rocm_double_ldflags = $(GPU_DOUBLE_LDFLAGS) -Wl,--version-script=$(srcdir)/test/doubles/rocm/exports.map

test_doubles_rocm_5_libhsa_runtime64_la_SOURCES = test/doubles/rocm/5/release.cc
test_doubles_rocm_5_libhsa_runtime64_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS)
test_doubles_rocm_5_libhsa_runtime64_la_LIBADD = test/doubles/rocm/libcalls.la
test_doubles_rocm_5_libhsa_runtime64_la_LDFLAGS = $(rocm_double_ldflags) -version-info 1:0:0

test_doubles_rocm_5_libamdhip64_la_SOURCES = test/doubles/rocm/front.cc
test_doubles_rocm_5_libamdhip64_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS) $(ROCM_CPPFLAGS)
test_doubles_rocm_5_libamdhip64_la_LIBADD = test/doubles/rocm/5/libhsa-runtime64.la
test_doubles_rocm_5_libamdhip64_la_LDFLAGS = $(GPU_DOUBLE_LDFLAGS) -version-info 5:0:0

test_doubles_rocm_6_libhsa_runtime64_la_SOURCES = test/doubles/rocm/6/release.cc
test_doubles_rocm_6_libhsa_runtime64_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS)
test_doubles_rocm_6_libhsa_runtime64_la_LIBADD = test/doubles/rocm/libcalls.la
test_doubles_rocm_6_libhsa_runtime64_la_LDFLAGS = $(rocm_double_ldflags) -version-info 1:0:0

test_doubles_rocm_6_libamdhip64_la_SOURCES = test/doubles/rocm/front.cc
test_doubles_rocm_6_libamdhip64_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS) $(ROCM_CPPFLAGS)
test_doubles_rocm_6_libamdhip64_la_LIBADD = test/doubles/rocm/6/libhsa-runtime64.la
test_doubles_rocm_6_libamdhip64_la_LDFLAGS = $(GPU_DOUBLE_LDFLAGS) -version-info 6:0:0
endif
