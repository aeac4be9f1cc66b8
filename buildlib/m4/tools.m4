dnl What the tools can do without.
AC_DEFUN([WEFT_TOOLS], [
    AC_REQUIRE([PKG_PROG_PKG_CONFIG])
    WEFT_OPTIONAL_LIBRARY([json], [NLOHMANN_JSON], [nlohmann_json >= 3.10],
        [let the benchmarks write JSON, and weft-plot read it], [nlohmann-json3-dev])

    dnl Making a man page runs its tool, which a sanitizer's run time may not allow in a build.
    AS_IF([test "$cross_compiling" = yes], [man_summary="no (cross-compiling)"],
        [test "$enable_sanitizer" != no], [man_summary="no (sanitized)"],
        [man_summary=yes])
    AM_CONDITIONAL([MAN_PAGES], [test "$man_summary" = yes])
])
