dnl The verbs transport needs only headers. It finds the libraries at run time.

AC_DEFUN([WEFT_VERBS], [
    AC_ARG_WITH([verbs],
        [AS_HELP_STRING([--with-verbs], [build the InfiniBand and RoCE transport (default: if its headers are found)])],
        [], [with_verbs=auto])
    AS_CASE([$with_verbs],
        [yes|no|auto], [],
        [AC_MSG_ERROR([--with-verbs takes no directory; name one with CPPFLAGS=-I$with_verbs/include])])

    weft_verbs_lacks=
    AS_IF([test "$with_verbs" != no], [
        for weft_header in infiniband/verbs.h infiniband/mlx5dv.h rdma/rdma_cma.h numa.h; do
            AC_CHECK_HEADER([$weft_header], [], [weft_verbs_lacks="$weft_verbs_lacks $weft_header"])
        done
        AS_IF([test -z "$weft_verbs_lacks"],
            [AC_CHECK_DECL([ibv_reg_dmabuf_mr], [], [weft_verbs_lacks=" rdma-core 34 or newer"],
                [[#include <infiniband/verbs.h>]])])
    ])

    weft_verbs_remedy="install libibverbs-dev, librdmacm-dev and libnuma-dev"
    AS_IF([test "$with_verbs" = no], [verbs_summary="no (--without-verbs)"],
        [test -z "$weft_verbs_lacks"],
        [verbs_summary=yes
         AC_DEFINE([WEFT_HAVE_VERBS], [1], [Whether the verbs transport is built.])],
        [test "$with_verbs" = auto], [verbs_summary="no (needs$weft_verbs_lacks; $weft_verbs_remedy)"],
        [AC_MSG_ERROR([--with-verbs needs$weft_verbs_lacks; $weft_verbs_remedy, or use --without-verbs])])
    AM_CONDITIONAL([HAVE_VERBS], [test "$verbs_summary" = yes])
])
