#!/bin/bash
# Runs the stand-in's own tests, with any arguments.
directory=${abs_top_builddir:-$PWD}/test/doubles/verbs
LD_LIBRARY_PATH=$directory/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$directory/check_verbs" "$@"
