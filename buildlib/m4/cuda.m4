dnl The CUDA module needs only the toolkit's cuda.h. It finds the driver at run time.

dnl WEFT_TRY_CUDA(FLAGS): sets weft_cuda_works to whether FLAGS find a cuda.h that is new enough.
AC_DEFUN([WEFT_TRY_CUDA], [
    weft_saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $1"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <cuda.h>
        static_assert(CUDA_VERSION >= 12000, "too old");]])], [weft_cuda_works=yes], [weft_cuda_works=no])
    CPPFLAGS=$weft_saved_cppflags
])

AC_DEFUN([WEFT_CUDA], [
    AC_ARG_WITH([cuda],
        [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [build the CUDA module, with the toolkit in DIR (default: if one is found)])],
        [], [with_cuda=auto])
    AC_MSG_CHECKING([for cuda.h of CUDA 12.0 or newer])
    cuda_summary=
    weft_find_cuda() {
        for weft_root; do
            for weft_dir in "$weft_root/include" "$weft_root/targets/$host_cpu-linux/include" "$weft_root/targets/sbsa-linux/include"; do
                test -n "$weft_root" && test -f "$weft_dir/cuda.h" || continue
                weft_dir=`cd "$weft_dir" && pwd`
                # Naming the compiler's own directory would upset the order of its headers.
                AS_CASE([$weft_dir], [/usr/include], [weft_flags=], [weft_flags="-isystem $weft_dir"])
                WEFT_TRY_CUDA([$weft_flags])
                AS_IF([test "$weft_cuda_works" = yes], [CUDA_CPPFLAGS=$weft_flags cuda_summary=$weft_dir/cuda.h; return])
            done
        done
    }
    AS_CASE([$with_cuda],
        [no], [],
        [yes|auto], [weft_nvcc=`command -v nvcc`
            weft_find_cuda "$CUDA_HOME" "$CUDA_PATH" "${weft_nvcc%/bin/nvcc}" /usr/local/cuda /opt/cuda \
                `ls -dvr /usr/local/cuda-* 2>/dev/null` "$CONDA_PREFIX" /usr/local /usr],
        [weft_find_cuda "$with_cuda"])
    AC_MSG_RESULT([${cuda_summary:-no}])

    AM_CONDITIONAL([HAVE_CUDA], [test -n "$cuda_summary"])
    AC_SUBST([CUDA_CPPFLAGS])
    AS_IF([test -n "$cuda_summary"],
        [AC_DEFINE([WEFT_HAVE_CUDA], [1], [Whether the CUDA module is built.])
         cuda_summary="yes, with $cuda_summary"],
        [AS_CASE([$with_cuda],
            [no], [cuda_summary="no (--without-cuda)"],
            [auto], [cuda_summary="no (found no toolkit; name one with --with-cuda=DIR)"],
            [AC_MSG_ERROR([--with-cuda=$with_cuda found no include/cuda.h of CUDA 12.0 or newer; name a toolkit with --with-cuda=DIR, or use --without-cuda])])])
])
