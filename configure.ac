AC_PREREQ([2.69])
AC_INIT([Weft], [0.1.0], [], [weft])
AC_CONFIG_SRCDIR([src/weft/ext.h])
AC_CONFIG_AUX_DIR([buildlib/aux])
AC_CONFIG_MACRO_DIRS([buildlib/aux buildlib/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects no-define tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_DEFINE([WEFT_VERSION], ["AC_PACKAGE_VERSION"], [Weft's own release.])
AC_SUBST([UCP_VERSION], [1.22.0])

: "${CFLAGS=-O2 -g}" "${CXXFLAGS=-O2 -g}" "${AR_FLAGS=cr}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static pic-only])
WEFT_LIBTOOL_USE_DRIVER
WEFT_RELATIVE_PATHS

AC_LANG([C++])
WEFT_REQUIRE_CXX20
WEFT_WARNINGS
WEFT_SANITIZER
WEFT_LTO
WEFT_QUICK_COMPILATION
WEFT_STATIC_RUNTIME
WEFT_CUDA
WEFT_ROCM
WEFT_ZE
AM_CONDITIONAL([HAVE_GPU], [test -z "$HAVE_CUDA_TRUE" || test -z "$HAVE_ROCM_TRUE" || test -z "$HAVE_ZE_TRUE"])
WEFT_VERBS
WEFT_LIBRARIES
WEFT_MAN_PAGES

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([Weft $PACKAGE_VERSION (UCP $UCP_VERSION)
    prefix:                  $prefix
    host:                    $host
    compiler:                $CXX $CXXFLAGS
    link-time optimisation:  $enable_lto
    sanitizer:               $enable_sanitizer
    InfiniBand and RoCE:     $verbs_summary
    nearest adapters first:  $libnuma_summary
    CUDA module:             $cuda_summary
    ROCm module:             $rocm_summary
    Level Zero module:       $ze_summary
    io_uring for files:      $liburing_summary
    S3 objects:              $libcurl_summary
    TLS encryption:          $openssl_summary
    JSON results:            $json_summary
    man pages:               $man_summary
    GoogleTest (make check): $gtest_summary])
