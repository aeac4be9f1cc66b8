#!/bin/bash
# ucx_info, as a user runs it.
source "${abs_top_srcdir:?}/test/check.sh"
PATH=${staged_bindir:?}:$PATH
export UCX_NET_DEVICES=lo

shows_version_and_build() {
    expect 0 '^# Library version: 1\.22\.0$' ucx_info -v
    expect 0 '^# Implementation: Weft [0-9]+\.[0-9]+' env UCX_TLS=broken ucx_info --version
    expect 0 '^# Transports: self, shm, (rc, )?tcp' ucx_info -b
}

lists_devices() {
    ucx_info -d >out
    expect_output $'self\nshm\ntcp' sed -nE 's/^# *Transport: (self|shm|tcp)$/\1/p' out
    expect 0 'Device: lo$' cat out
    expect 0 'Memory types: host' cat out
    expect_output 2 grep -cE '(get|put): (works|unavailable)$' out
    ! grep -q 'et: unavailable' out || expect 0 'Reason: .+' cat out
}

says_why_a_transport_is_absent() {
    expect 0 'Unavailable: UCX_TLS leaves it out' env UCX_TLS=^tcp ucx_info -d
    expect 0 'Unavailable: UCX_NET_DEVICES .* lo' env UCX_TLS=tcp UCX_NET_DEVICES=absent0 ucx_info -d
}

warns_only_of_real_misspellings() {
    UCX_REPORT=n UCX_TSL=tcp ucx_info -d >out 2>&1
    expect_output 1 grep -c 'is not a setting' out
    expect 0 'UCX_TSL.*did you mean UCX_TLS' cat out
}

prints_settings() {
    UCX_TLS=tcp,self ucx_info -c >plain
    expect 0 '^UCX_TLS=tcp,self$' cat plain
    expect 1 '^0$' grep -cvE '^UCX_[A-Z0-9_]+=' plain
    expect 0 '^#.*transports to use' ucx_info -f
    expect 0 '^# *UCX_TLS=all$' ucx_info -C
    UCX_TLS=tcp,self ucx_info -c -f >ucx.conf
    expect_output "$(cat plain)" ucx_info -c
}

describes_ucp_objects() {
    expect 0 'resource .* tcp/lo$' ucx_info -p -u t
    expect 0 '[Ww]orker' ucx_info -w -u rw
    expect 0 'shm' ucx_info -e -u tmsrae
    expect 0 'tcp' env UCX_TLS=tcp ucx_info -e -u t
    expect 0 '64 ?K|65536' ucx_info -m 64k -u r
}

fails_clearly() {
    expect 1 "'broken' is not a transport" env UCX_TLS=broken ucx_info -c
    expect 1 'no transport is available' env UCX_TLS=rc ucx_info -p -u t
    expect 1 'cannot write the output' bash -c 'ucx_info -v >/dev/full'
}

explains_its_usage() {
    expect 0 '^Usage: ucx_info' ucx_info --help
    expect 2 'nothing to show' ucx_info
    expect 2 'unknown option -z' ucx_info -vz
    expect 2 'unknown option --devices' ucx_info --devices
    expect 2 "unexpected argument 'd'" ucx_info d
    expect 2 '-m needs a value' ucx_info -m
    expect 2 "need features.*'-u t'" ucx_info -e -u w
    expect 2 "no feature 'q'" ucx_info -p -u tq
}

check "it shows the version and the build" shows_version_and_build
check "it lists devices" lists_devices
check "it says why a transport is absent" says_why_a_transport_is_absent
check "it warns only of real misspellings" warns_only_of_real_misspellings
check "it prints settings that can be read back" prints_settings
check "it describes UCP's objects" describes_ucp_objects
check "it fails clearly" fails_clearly
check "it explains its usage" explains_its_usage
finish
