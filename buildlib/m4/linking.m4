dnl Where Weft overrules Libtool.

dnl Libtool links C++ with -nostdlib and its own list of run-time libraries, which defeats
dnl -static-libstdc++ and the sanitizers. Leave that choice to the compiler.
AC_DEFUN([WEFT_LIBTOOL_USE_DRIVER], [
    archive_cmds_CXX=`printf '%s\n' "$archive_cmds_CXX" | $SED 's/ -nostdlib//'`
    archive_expsym_cmds_CXX=`printf '%s\n' "$archive_expsym_cmds_CXX" | $SED 's/ -nostdlib//'`
    predep_objects_CXX= postdep_objects_CXX= predeps_CXX= postdeps_CXX=
    compiler_lib_search_path_CXX=
])

dnl WEFT_RELATIVE_PATH(VARIABLE, FROM, TO): the way from one installation directory to another.
AC_DEFUN([WEFT_RELATIVE_PATH], [
    $1=`prefix=$ac_default_prefix
        test "$weft_prefix" = NONE || prefix=$weft_prefix
        test "$exec_prefix" != NONE || exec_prefix=$prefix
        eval "from=\"$2\" to=\"$3\""
        realpath --canonicalize-missing --no-symlinks --relative-to="$from" "$to"` ||
        AC_MSG_ERROR([realpath failed; install GNU coreutils])
    AC_SUBST([$1])
])

dnl An installed tree names its own parts by relative paths only, so that it can be moved. Libtool
dnl adds no run path for a directory that it believes the system searches.
AC_DEFUN([WEFT_RELATIVE_PATHS], [
    LIBTOOL='LT_SYS_LIBRARY_PATH="$(libdir):" '$LIBTOOL
    weft_prefix=$prefix
    WEFT_RELATIVE_PATH([BIN_TO_LIB], [$bindir], [$libdir])
    WEFT_RELATIVE_PATH([BIN_TO_PREFIX], [$bindir], [$prefix])
    WEFT_RELATIVE_PATH([LIB_TO_INCLUDE], [$libdir], [$includedir])
    WEFT_RELATIVE_PATH([LIB_TO_PREFIX], [$libdir], [$prefix])
])
