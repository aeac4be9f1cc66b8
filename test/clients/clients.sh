# shellcheck shell=bash
# What the client tests share. Each takes the PREFIX of an installed Weft as its first argument.
#
# WEFT_OPENMPI and WEFT_MPICH name conda environments to use. Otherwise they are made on first use.
# So is the Python environment, unless WEFT_PYTHON names an interpreter that has the wheels.
# With WEFT_REFERENCE=1 the tests run on those environments' OpenUCX, which shows whether a failure
# is Weft's or the test's.

clients=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$clients/../../buildlib/common.sh"
source "$root/test/check.sh"

[ -x "${1:-}/bin/weft-run" ] || die "the first argument must be the prefix of an installed Weft"$'\n'"$(usage)"
prefix=$(realpath "$1")
deadline=(timeout --kill-after=10 "${WEFT_TIMEOUT:-180}")

# With shared memory TCP stays on offer, so that the choice between them is tested too.
declare -A tls=([shm]="sm,self,tcp" [tcp]="tcp,self")

on_weft=("${deadline[@]}" "$prefix/bin/weft-run" ${weft_run_option:+"$weft_run_option"})
[ -z "${WEFT_REFERENCE:-}" ] || on_weft+=(env -u LD_PRELOAD)

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
# shellcheck disable=SC2034 # for the tests
crowded=(--oversubscribe --bind-to none)

# build_client NAME ENVIRONMENT ARGUMENT...: builds $scratch/NAME. It takes nothing from Weft but
# a header. The environment's own wrappers would want conda's compiler.
build_client() {
    quietly "$scratch/$1.log" compile -O1 -g -pthread -o "$scratch/$1" "$clients/verify.c" "${@:3}" \
        -I"$prefix/include" -isystem "$2/include" -L"$2/lib" -Wl,-rpath,"$2/lib" \
        -Wl,--allow-shlib-undefined -ldl
}

# expected TRANSPORT: the argument that tells a test program which transport to insist on.
expected() {
    [ -z "${WEFT_REFERENCE:-}" ] && echo "$1" || echo reference
}

# passes RANKS COMMAND...: COMMAND runs a test program to its end, and Weft has no complaint.
passes() {
    "${@:2}" 2>&1 | tee output
    grep -qx "all cases passed on $1 ranks" output
    ! grep -E 'WEFT (WARN|ERROR)|internal to OpenUCX' output || fail "Weft complained"
}

# passes_over TRANSPORT RANKS COMMAND...: the same on one host, with only loopback to talk over.
passes_over() {
    UCX_TLS=${tls[$1]} passes "$2" isolated "${on_weft[@]}" "${@:3}"
}
