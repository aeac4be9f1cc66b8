dnl The libraries that pkg-config finds. Weft builds without any of them.

dnl WEFT_IF_USABLE(PREFIX, HEADER, IF-YES, IF-NO): pkg-config's word is not enough. A cross build
dnl gets answers for the wrong processor from the build machine's own.
AC_DEFUN([WEFT_IF_USABLE], [
    AC_MSG_CHECKING([whether $CXX can use $2 and its library])
    weft_saved_cppflags=$CPPFLAGS weft_saved_libs=$LIBS weft_usable=no
    CPPFLAGS="$CPPFLAGS $$1_CFLAGS" LIBS="$$1_LIBS $LIBS"
    AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <$2>]])],
        [AC_LINK_IFELSE([AC_LANG_PROGRAM()], [weft_usable=yes])])
    CPPFLAGS=$weft_saved_cppflags LIBS=$weft_saved_libs
    AC_MSG_RESULT([$weft_usable])
    AS_IF([test "$weft_usable" = yes], [$3], [$4])
])

dnl WEFT_OPTIONAL_LIBRARY(NAME, PREFIX, MODULES, HEADER, PURPOSE, DEBIAN-PACKAGES): adds --with-NAME,
dnl and sets PREFIX_CFLAGS, PREFIX_LIBS, the conditional HAVE_PREFIX, WEFT_HAVE_PREFIX and NAME_summary.
AC_DEFUN([WEFT_OPTIONAL_LIBRARY], [
    AC_REQUIRE([PKG_PROG_PKG_CONFIG])
    AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$5 (default: if it is found)])],
        [], [with_$1=auto])
    AS_CASE([$with_$1],
        [no], [$1_summary="no (--without-$1)"],
        [yes|auto], [$1_summary="no (install $6)"
            PKG_CHECK_MODULES([$2], [$3], [WEFT_IF_USABLE([$2], [$4], [$1_summary=yes])], [:])],
        [AC_MSG_ERROR([--with-$1 takes no directory; add its lib/pkgconfig to PKG_CONFIG_PATH])])
    AS_IF([test "$$1_summary" = yes],
        [AC_DEFINE([WEFT_HAVE_$2], [1], [Whether Weft uses $1.])],
        [test "$with_$1" = yes],
        [AC_MSG_ERROR([--with-$1 needs $3; install $6, or use --without-$1])],
        [$2_CFLAGS= $2_LIBS=])
    AM_CONDITIONAL([HAVE_$2], [test "$$1_summary" = yes])
])

AC_DEFUN([WEFT_LIBRARIES], [
    WEFT_OPTIONAL_LIBRARY([liburing], [LIBURING], [liburing >= 2.1], [liburing.h],
        [reach files through io_uring as well as a thread pool], [liburing-dev])
    WEFT_OPTIONAL_LIBRARY([libcurl], [LIBCURL], [libcurl >= 7.68 libcrypto >= 1.1.1], [curl/curl.h],
        [build the OBJ back end, for S3], [libcurl4-openssl-dev and libssl-dev])
    WEFT_OPTIONAL_LIBRARY([openssl], [OPENSSL], [libssl >= 3.0], [openssl/ssl.h],
        [let UCX_TCP_ENCRYPT load OpenSSL at run time], [libssl-dev])
    WEFT_OPTIONAL_LIBRARY([json], [NLOHMANN_JSON], [nlohmann_json >= 3.10], [nlohmann/json.hpp],
        [let the benchmarks write JSON, and weft-plot read it], [nlohmann-json3-dev])
    WEFT_OPTIONAL_LIBRARY([gtest], [GTEST], [gtest_main >= 1.10], [gtest/gtest.h],
        [build the tests of make check, with GoogleTest], [libgtest-dev])
])
