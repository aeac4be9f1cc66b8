#!/bin/bash
# weft-run's command line, and the environment that it makes. test/clients runs it with real MPIs.
source "${abs_top_srcdir:?}/test/check.sh"
[ -z "${SANITIZER_FLAGS:-}" ] || skip_all "sanitized libraries cannot be preloaded into plain programs"

run=${staged_bindir:?}/weft-run
lib=$(realpath "${staged_libdir:?}")
all_four=$lib/libucp.so.0:$lib/libucs.so.0:$lib/libuct.so.0:$lib/libucm.so.0
for_wheels=$lib/libucp.so.0:$lib/libweft_ucs.so.0

# sets NAME VALUE [VARIABLE=VALUE]... weft-run [OPTION]...: from those variables alone.
sets() {
    expect_output "$2" env -i "${@:3}" "$(command -v printenv)" "$1"
}

respects_synonyms() {
    env -i MPICH_NO_LOCAL=0 OMPI_MCA_pml_ucx_tls=tcp "$run" "$(command -v env)" >variables
    expect_output MPICH_NO_LOCAL=0 grep LOCAL variables
    expect_output OMPI_MCA_pml_ucx_tls=tcp grep _tls variables
}

nesting_changes_nothing() {
    local env
    env=$(command -v env)
    expect_output "$(env -i "$run" --report "$env")" env -i "$run" --report "$run" "$env"
}

# build_decoy: another libucs.so.0, and ./program, whose DT_RPATH insists on it.
build_decoy() {
    echo 'const char* ucs_status_string(void) { return "decoy"; }' >decoy.c
    compile -shared -fPIC -Wl,-soname,libucs.so.0 -o libucs.so.0 decoy.c
    compile -o program -xc - -xnone ./libucs.so.0 -Wl,--disable-new-dtags,-rpath,"$PWD" <<<'
        #include <stdio.h>
        const char* ucs_status_string(int);
        int main(void) { return puts(ucs_status_string(0)) < 0; }'
}

outranks_a_run_path() {
    build_decoy
    expect_output decoy ./program
    expect_output Success "$run" ./program
    expect_output decoy "$run" --keep-ucs ./program
}

keeps_other_preloads_first() {
    build_decoy
    cp libucs.so.0 libother.so
    sets LD_PRELOAD "$PWD/libother.so:$all_four" LD_PRELOAD="$PWD/libother.so $PWD/libucs.so.0" "$run"
}

works_through_a_link() {
    ln -s "$run" link
    sets LD_PRELOAD "$all_four" ./link
}

# notices_a_wheel FILE: that is the wheel's libucs, in an environment whose Python prints the preload.
notices_a_wheel() {
    local packages=$PWD/venv/lib/python3.12/site-packages
    mkdir -p venv/bin other/bin "$(dirname "$packages/$1")"
    printf '#!/bin/sh\nprintenv LD_PRELOAD\n' | tee other/bin/python3 >venv/bin/python3
    printf '#!%s\n' "$PWD/venv/bin/python3" >server
    chmod +x {venv,other}/bin/python3 server
    export HOME=$PWD PYTHONPATH=''
    expect_output "$all_four" "$run" venv/bin/python3
    touch "$packages/$1"
    expect_output "$for_wheels" "$run" ./server
    PATH=$PWD/venv/bin:$PATH expect_output "$for_wheels" "$run" timeout 10 python3
    expect_output "$all_four" "$run" other/bin/python3
    PYTHONPATH=/nowhere:$packages expect_output "$for_wheels" "$run" other/bin/python3
}

refuses_missing_libraries() {
    mkdir bin
    cp "$run" bin
    expect 125 "cannot preload .*libucp.so.0: No such file.*make install" bin/weft-run true
}

refuses_a_path_with_a_space() {
    cp -a "${abs_top_builddir:?}/test/stage" "a b"
    expect 125 "spaces and colons" "a b${run#*/test/stage}" true
}

check "--help" expect 0 '^Usage: weft-run' "$run" --help
check "--version" expect 0 '^weft-run \(Weft\) [0-9.]+$' "$run" --version
check "no command" expect 125 "no command" "$run" --report
check "an unknown option" expect 125 "unknown option '--reprot'" "$run" --reprot true
check "a missing command" expect 127 "cannot run 'no-such-command'" "$run" no-such-command
check "a command that cannot run" expect 126 "Permission denied" "$run" /dev/null
check "the command's status" expect 7 '^$' "$run" sh -c 'exit 7'
check "the command's arguments" expect_output '[--help][a b][]' "$run" -- printf '[%s]' --help 'a b' ''

check "preloads the four libraries" sets LD_PRELOAD "$all_four" "$run"
check "--keep-ucs preloads libucp only" sets LD_PRELOAD "$lib/libucp.so.0" "$run" --keep-ucs
check "--wheels" sets LD_PRELOAD "$for_wheels" "$run" --wheels
check "notices NIXL's wheel" notices_a_wheel nixl_cu13.libs/libucs-14c218c5.so.0.0.0
check "notices UCXX's wheel" notices_a_wheel libucx/lib/libucs.so
check "outranks a run path" outranks_a_run_path
check "keeps other preloads first" keeps_other_preloads_first
check "works through a link" works_through_a_link
check "refuses missing libraries" refuses_missing_libraries
check "refuses a path with a space" refuses_a_path_with_a_space
check "nesting changes nothing" nesting_changes_nothing

check "--report" sets UCX_REPORT y UCX_REPORT=n "$run" --report
for setting in OMPI_MCA_{pml,osc}=ucx OMPI_MCA_opal_common_ucx_{tls,devices}=any \
    MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1; do
    name=${setting%=*}
    check "sets $setting" sets "$name" "${setting#*=}" "$run"
    check "keeps the user's $name" sets "$name" mine "$name=mine" "$run"
done
check "respects a setting made under another name" respects_synonyms

patterns=PMIX_MCA_pmdl_ompi_include_envars
list=OMPI_MCA_mca_base_env_list
check "forwards in Open MPI 5" \
    sets $patterns 'OMPI_*,OPAL_*,LD_PRELOAD,UCX_*,MPI_UCX_*,OSHMEM_UCX_*' "$run"
check "extends the user's patterns" \
    sets $patterns 'A*,UCX_*,LD_PRELOAD,MPI_UCX_*,OSHMEM_UCX_*' $patterns='A*,UCX_*' "$run"
check "forwards in Open MPI 4" \
    sets ${list}_internal 'LD_PRELOAD;UCX_TLS;UCX_REPORT' UCX_TLS=tcp OTHER=1 "$run" --report
check "extends the user's list" \
    sets $list 'A+UCX_TLS=sm+LD_PRELOAD' $list=A+UCX_TLS=sm ${list}_delimiter=+ UCX_TLS=tcp "$run"
finish
