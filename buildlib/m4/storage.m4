dnl The libraries behind the agent's storage back ends. Weft builds without any of them.

dnl WEFT_OPTIONAL_LIBRARY(NAME, PREFIX, MODULES, PURPOSE, DEBIAN-PACKAGES): adds --with-NAME, and sets
dnl PREFIX_CFLAGS, PREFIX_LIBS, the conditional HAVE_PREFIX, WEFT_HAVE_PREFIX and NAME_summary.
AC_DEFUN([WEFT_OPTIONAL_LIBRARY], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$4 (default: if it is found)])],
        [], [with_$1=auto])
    AS_CASE([$with_$1],
        [no], [$1_summary="no (--without-$1)"],
        [yes|auto], [PKG_CHECK_MODULES([$2], [$3], [$1_summary=yes], [$1_summary="no (install $5)"])],
        [AC_MSG_ERROR([--with-$1 takes no directory; add its lib/pkgconfig to PKG_CONFIG_PATH])])
    AS_IF([test "$$1_summary" = yes],
        [AC_DEFINE([WEFT_HAVE_$2], [1], [Whether Weft uses $1.])],
        [test "$with_$1" = yes],
        [AC_MSG_ERROR([--with-$1 needs $3; install $5, or use --without-$1])])
    AM_CONDITIONAL([HAVE_$2], [test "$$1_summary" = yes])
])

AC_DEFUN([WEFT_STORAGE], [
    AC_REQUIRE([PKG_PROG_PKG_CONFIG])
    WEFT_OPTIONAL_LIBRARY([liburing], [LIBURING], [liburing >= 2.1],
        [reach files through io_uring as well as a thread pool], [liburing-dev])
    WEFT_OPTIONAL_LIBRARY([libcurl], [LIBCURL], [libcurl >= 7.68 libcrypto >= 1.1.1],
        [build the OBJ back end, for S3], [libcurl4-openssl-dev and libssl-dev])
])
