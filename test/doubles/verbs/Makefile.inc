verbs_doubles = test/doubles/verbs/libibverbs.la test/doubles/verbs/libmlx5.la

if HAVE_VERBS
check_LTLIBRARIES += $(verbs_doubles) test/doubles/verbs/rxe_dmabuf.la

test_doubles_verbs_libibverbs_la_SOURCES = \
    test/doubles/verbs/controls.h \
    test/doubles/verbs/devices.cc \
    test/doubles/verbs/dmabuf.h \
    test/doubles/verbs/fabric.cc \
    test/doubles/verbs/fabric.h \
    test/doubles/verbs/memory.cc \
    test/doubles/verbs/queues.cc \
    test/doubles/verbs/wire.cc
# Without -rpath, Libtool would make a static archive.
test_doubles_verbs_libibverbs_la_LDFLAGS = -rpath /never/installed -version-info 1:0:0 \
    -Wl,-Bsymbolic -Wl,-z,nodelete

test_doubles_verbs_libmlx5_la_SOURCES = test/doubles/verbs/mlx5.cc
test_doubles_verbs_libmlx5_la_LDFLAGS = $(test_doubles_verbs_libibverbs_la_LDFLAGS)
test_doubles_verbs_libmlx5_la_LIBADD = test/doubles/verbs/libibverbs.la

test_doubles_verbs_rxe_dmabuf_la_SOURCES = test/doubles/verbs/rxe_dmabuf.cc
test_doubles_verbs_rxe_dmabuf_la_LDFLAGS = -rpath /never/installed -module -avoid-version
test_doubles_verbs_rxe_dmabuf_la_LIBADD = -ldl

if HAVE_GTEST
check_PROGRAMS += test/doubles/verbs/check_verbs
TESTS += test/doubles/verbs/check.sh
endif

test_doubles_verbs_check_verbs_SOURCES = test/doubles/verbs/check.cc
test_doubles_verbs_check_verbs_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test
test_doubles_verbs_check_verbs_LDADD = $(GTEST_LIBS) -ldl
EXTRA_test_doubles_verbs_check_verbs_DEPENDENCIES = $(verbs_doubles) \
    test/doubles/verbs/rxe_dmabuf.la
endif
