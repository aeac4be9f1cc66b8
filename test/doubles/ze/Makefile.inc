if HAVE_ZE
check_LTLIBRARIES += test/doubles/ze/libze_double.la
gpu_doubles += test/doubles/ze/libze_double.la weft/libweft_ze.la

test_doubles_ze_libze_double_la_SOURCES = \
    test/doubles/ze/driver.cc \
    test/doubles/ze/driver.h \
    test/doubles/ze/ipc.cc \
    test/doubles/ze/lists.cc \
    test/doubles/ze/mappings.cc \
    test/doubles/ze/memory.cc
test_doubles_ze_libze_double_la_CPPFLAGS = $(GPU_DOUBLE_CPPFLAGS) $(ZE_CPPFLAGS)
test_doubles_ze_libze_double_la_LIBADD = test/doubles/gpu/libparts.la
test_doubles_ze_libze_double_la_LDFLAGS = $(GPU_DOUBLE_LDFLAGS) $(GPU_DOUBLE_EXPORTS) -avoid-version
endif
