dnl Making a man page runs its tool, which a sanitizer's run time may not allow in a build.
AC_DEFUN([WEFT_MAN_PAGES], [
    AS_IF([test "$cross_compiling" = yes], [man_summary="no (cross-compiling)"],
        [test "$enable_sanitizer" != no], [man_summary="no (sanitized)"],
        [man_summary=yes])
    AM_CONDITIONAL([MAN_PAGES], [test "$man_summary" = yes])
])
