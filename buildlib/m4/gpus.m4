dnl The ROCm and Level Zero modules need only headers. They find their libraries at run time.

dnl WEFT_GPU_HEADERS(name, NAME, TITLE, HEADER, FLAGS, CONDITION, ROOTS, PACKAGE): looks under ROOTS,
dnl or the directory of --with-name, for a HEADER with which the constant CONDITION holds.
AC_DEFUN([WEFT_GPU_HEADERS], [
    AC_ARG_WITH([$1],
        [AS_HELP_STRING([--with-$1@<:@=DIR@:>@], [build the $3 module, with the headers in DIR/include (default: if they are found)])],
        [], [with_$1=auto])
    AC_MSG_CHECKING([for $4 of $3])
    $1_summary=
    weft_find_$1() {
        for weft_root; do
            test -n "$weft_root" && test -f "$weft_root/include/$4" || continue
            weft_dir=`cd "$weft_root/include" && pwd`
            # Naming the compiler's own directory would upset the order of its headers.
            AS_CASE([$weft_dir], [/usr/include], [weft_flags="$5"], [weft_flags="$5 -isystem $weft_dir"])
            weft_saved_cppflags=$CPPFLAGS
            CPPFLAGS="$CPPFLAGS $weft_flags"
            AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <$4>
                static_assert($6, "too old");]])], [$2_CPPFLAGS=$weft_flags $1_summary=$weft_dir/$4])
            CPPFLAGS=$weft_saved_cppflags
            test -z "$$1_summary" || return 0
        done
    }
    AS_CASE([$with_$1], [no], [], [yes|auto], [weft_find_$1 $7 /usr/local /usr], [weft_find_$1 "$with_$1"])
    AC_MSG_RESULT([${$1_summary:-no}])

    AM_CONDITIONAL([HAVE_$2], [test -n "$$1_summary"])
    AC_SUBST([$2_CPPFLAGS])
    AS_IF([test -n "$$1_summary"],
        [AC_DEFINE([WEFT_HAVE_$2], [1], [Whether the $3 module is built.])
         $1_summary="yes, with $$1_summary"],
        [AS_CASE([$with_$1],
            [no], [$1_summary="no (--without-$1)"],
            [auto], [$1_summary="no (install $8, or use --with-$1=DIR)"],
            [AC_MSG_ERROR([--with-$1=$with_$1 found no usable include/$4; install $8, name a directory with --with-$1=DIR, or use --without-$1])])])
])

AC_DEFUN([WEFT_ROCM], [WEFT_GPU_HEADERS([rocm], [ROCM], [ROCm], [hip/hip_runtime_api.h],
    [-D__HIP_PLATFORM_AMD__], [HIP_VERSION_MAJOR >= 5], ["$ROCM_PATH" /opt/rocm], [libamdhip64-dev])])

AC_DEFUN([WEFT_ZE], [WEFT_GPU_HEADERS([ze], [ZE], [Level Zero], [level_zero/ze_api.h],
    [], [ZE_API_VERSION_CURRENT >= ZE_API_VERSION_1_0], ["$LEVEL_ZERO_ROOT"], [libze-dev])])
