dnl The verbs transport needs only headers. It finds the libraries at run time.

dnl WEFT_OPTIONAL_HEADERS(name, NAME, HEADERS, FUNCTION, PURPOSE, DEBIAN-PACKAGES): adds --with-name,
dnl which needs HEADERS that are new enough to declare FUNCTION. Sets the conditional HAVE_NAME,
dnl WEFT_HAVE_NAME and name_summary.
AC_DEFUN([WEFT_OPTIONAL_HEADERS], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$5 (default: if its headers are found)])],
        [], [with_$1=auto])
    AS_CASE([$with_$1],
        [no], [$1_summary="no (--without-$1)"],
        [yes|auto], [AC_CHECK_DECL([$4], [$1_summary=yes], [$1_summary="no (install $6)"],
            [m4_foreach_w([weft_header], [$3], [@%:@include <weft_header>
])])],
        [AC_MSG_ERROR([--with-$1 takes no directory; name one with CPPFLAGS=-I$with_$1/include])])
    AS_IF([test "$$1_summary" = yes],
        [AC_DEFINE([WEFT_HAVE_$2], [1], [Whether Weft uses $1.])],
        [test "$with_$1" = yes],
        [AC_MSG_ERROR([--with-$1 needs $3; install $6, or use --without-$1])])
    AM_CONDITIONAL([HAVE_$2], [test "$$1_summary" = yes])
])

AC_DEFUN([WEFT_VERBS], [
    WEFT_OPTIONAL_HEADERS([verbs], [VERBS], [infiniband/verbs.h infiniband/mlx5dv.h rdma/rdma_cma.h],
        [ibv_reg_dmabuf_mr], [build the InfiniBand and RoCE transport],
        [libibverbs-dev and librdmacm-dev 34 or newer])
    WEFT_OPTIONAL_HEADERS([libnuma], [LIBNUMA], [numa.h], [numa_node_of_cpu],
        [prefer the RDMA adapters of the nearest NUMA node], [libnuma-dev])
])
