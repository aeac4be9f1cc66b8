dnl What Weft asks of the compiler, and the configure options that change it.

dnl WEFT_IF_LINKS(QUESTION, FLAGS, IF-YES, IF-NO, [PROLOGUE])
AC_DEFUN([WEFT_IF_LINKS], [
    AC_MSG_CHECKING([$1])
    weft_saved_cxxflags=$CXXFLAGS
    CXXFLAGS="$CXXFLAGS $2"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([$5])], [weft_links=yes], [weft_links=no])
    CXXFLAGS=$weft_saved_cxxflags
    AC_MSG_RESULT([$weft_links])
    AS_IF([test "$weft_links" = yes], [$3], [$4])
])

AC_DEFUN([WEFT_REQUIRE_CXX20], [
    WEFT_IF_LINKS([whether $CXX accepts C++20], [-std=c++20], [],
        [AC_MSG_ERROR([$CXX cannot build C++20; set CXX to g++ 12, clang++ 14 or newer])],
        [[#include <concepts>
          #include <span>
          template <std::integral T> std::span<T> nothing() { return {}; }]])
])

AC_DEFUN([WEFT_WARNINGS], [
    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
    AC_SUBST([WARNING_FLAGS], ["-Wall -Wextra"])
    AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
])

AC_DEFUN([WEFT_SANITIZER], [
    AC_ARG_ENABLE([sanitizer],
        [AS_HELP_STRING([--enable-sanitizer=LIST], [instrument with address,undefined or thread])],
        [], [enable_sanitizer=no])
    AS_IF([test "$enable_sanitizer" = yes], [enable_sanitizer=address,undefined])
    AS_IF([test "$enable_sanitizer" != no], [
        SANITIZER_FLAGS="-fsanitize=$enable_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"
        WEFT_IF_LINKS([whether $CXX has the sanitizer], [$SANITIZER_FLAGS], [],
            [AC_MSG_ERROR([$CXX cannot link with -fsanitize=$enable_sanitizer; use address,undefined or thread, and install that run time])])
    ])
    AC_SUBST([SANITIZER_FLAGS])
])

dnl Only libucp is optimised at link time. Its objects also hold machine code ("fat"), so that the
dnl many tests that link them statically do not each pay for that again.
AC_DEFUN([WEFT_LTO], [
    AC_ARG_ENABLE([lto],
        [AS_HELP_STRING([--disable-lto], [no link-time optimisation (default: with -O2 or -O3, where the compiler makes fat objects)])],
        [], [enable_lto=auto])
    AS_CASE(["$enable_lto $enable_sanitizer $CXXFLAGS"],
        ["auto no"*" -O"[[23]]*], [], [auto*], [enable_lto=no])
    AS_IF([test "$enable_lto" != no], [
        WEFT_IF_LINKS([whether $CXX makes fat LTO objects], [-Werror -flto=auto -ffat-lto-objects],
            [enable_lto=yes LTO_FLAGS="-flto=auto -ffat-lto-objects" NO_LTO_FLAGS=-fno-lto],
            [AS_IF([test "$enable_lto" = yes],
                [AC_MSG_ERROR([--enable-lto needs -ffat-lto-objects, which $CXX lacks; use g++])])
             enable_lto=no])
    ])
    AC_SUBST([LTO_FLAGS])
    AC_SUBST([NO_LTO_FLAGS])
])

dnl See buildlib/pch/Makefile.inc. Only g++ finds a precompiled header on the search path.
AC_DEFUN([WEFT_QUICK_COMPILATION], [
    AC_ARG_VAR([TEST_CXXFLAGS], [flags that follow CXXFLAGS for tests and doubles (default: -O0)])
    : "${TEST_CXXFLAGS=-O0}"
    AC_ARG_ENABLE([pch], [AS_HELP_STRING([--disable-pch], [no precompiled headers (default: with g++)])])
    AS_IF([test "$enable_pch" != no], [
        WEFT_IF_LINKS([whether $CXX is g++, for precompiled headers], [], [], [enable_pch=no],
            [[#if !defined __GNUC__ || defined __clang__ || defined __NVCOMPILER
              #error
              #endif]])
    ])
    AM_CONDITIONAL([USE_PCH], [test "$enable_pch" != no])
])

dnl A preloaded library must not force the system's libstdc++ on a program that brings a newer one.
dnl Sanitizers have to see the calls into the run time, so their builds share it after all.
AC_DEFUN([WEFT_STATIC_RUNTIME], [
    AS_IF([test "$enable_sanitizer" = no], [
        WEFT_IF_LINKS([for a static C++ run time], [-static-libstdc++ -static-libgcc], [],
            [AC_MSG_ERROR([libstdc++.a is missing; install it (libstdc++-static on Fedora and RHEL)])])
        RUNTIME_LDFLAGS="-Wc,-static-libstdc++ -Wc,-static-libgcc -Wl,--exclude-libs,libstdc++.a:libgcc.a:libgcc_eh.a -Wl,-z,defs"
    ])
    AC_SUBST([RUNTIME_LDFLAGS])
])
