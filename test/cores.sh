#!/bin/bash
# Usage: test/cores.sh BUILD [SOAK-SECONDS]
# Runs the transport, API and fault suites and the soak (for 15 s) of a build with three streams, two
# copy threads and encryption, none of which two cores would otherwise give them. GTEST_FILTER
# narrows it. Run it where loopback is the only network.
# ThreadSanitizer cannot start threads in a forked child, and is too slow for gigabytes. For it set
#   TSAN_OPTIONS=die_after_fork=0 GTEST_FILTER='-*ForkedChild*:Fork.AChildMakes*:Strangers.APeerThatWas*:Huge*:Cycles.*:ManyEndpoints.*'
set -u
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"
[ $# -ge 1 ] || die "name a build directory"

export UCX_TCP_STREAMS=${UCX_TCP_STREAMS:-3} UCX_COPY_THREADS=${UCX_COPY_THREADS:-2}
export UCX_TCP_ENCRYPT=${UCX_TCP_ENCRYPT:-y} UCX_LISTENER_SECRET=only-for-tests
status=0
# The handshake's own tests speak its records themselves, in the clear.
env -u UCX_LISTENER_SECRET UCX_TCP_ENCRYPT=n "$1/test/gtest/test_uct" || status=1
"$1/test/gtest/test_api" || status=1
"$1/test/gtest/test_faults" || status=1
"$1/test/gtest/soak" "${2:-15}" || status=1
exit $status
