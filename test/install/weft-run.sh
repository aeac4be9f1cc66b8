#!/bin/bash
# weft-run's command line, and the environment that it makes. test/clients runs it with real MPIs.
source "${abs_top_srcdir:?}/test/check.sh"
[ -z "${SANITIZER_FLAGS:-}" ] || skip_all "sanitized libraries cannot be preloaded into plain programs"

run=${staged_bindir:?}/weft-run
quiet=("$run" --quiet)
lib=$(realpath "${staged_libdir:?}")
all_four=$lib/libucp.so.0:$lib/libucs.so.0:$lib/libuct.so.0:$lib/libucm.so.0
for_wheels=$lib/libucp.so.0:$lib/libweft_ucs.so.0

# sets NAME VALUE [VARIABLE=VALUE]... weft-run [OPTION]...: from those variables alone.
sets() {
    expect_output "$2" env -i "${@:3}" --quiet "$(command -v printenv)" "$1"
}

respects_synonyms() {
    env -i MPICH_NO_LOCAL=0 OMPI_MCA_pml_ucx_tls=tcp "${quiet[@]}" --nolocal "$(command -v env)" >variables
    expect_output MPICH_NO_LOCAL=0 grep LOCAL variables
    expect_output OMPI_MCA_pml_ucx_tls=tcp grep _tls variables
}

nesting_changes_nothing() {
    local env
    env=$(command -v env)
    expect_output "$(env -i "${quiet[@]}" --report "$env")" \
        env -i "${quiet[@]}" --report "${quiet[@]}" "$env"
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
    expect_output Success "${quiet[@]}" ./program
    expect_output decoy "${quiet[@]}" --keep-ucs ./program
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
    expect_output "$all_four" "${quiet[@]}" venv/bin/python3
    touch "$packages/$1"
    expect_output "$for_wheels" "${quiet[@]}" ./server
    PATH=$PWD/venv/bin:$PATH expect_output "$for_wheels" "${quiet[@]}" timeout 10 python3
    PATH=$PWD/venv/bin:$PATH expect_output "$for_wheels" "${quiet[@]}" sh -c python3
    expect_output "$all_four" "${quiet[@]}" other/bin/python3
    PYTHONPATH=/nowhere:$packages expect_output "$for_wheels" "${quiet[@]}" other/bin/python3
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

forces_nothing() {
    env -i OPAL_SYSCONFDIR="$PWD" "${quiet[@]}" "$(command -v env)" >variables
    expect 1 '^0$' grep -cE '^(MPIR_|OMPI_MCA_(pml|osc)=)' variables
}

# admits_ucx FRAMEWORK FILE VALUE: with that parameter file beside a launcher that prints VALUE.
admits_ucx() {
    mkdir bin etc
    echo "$2" >etc/openmpi-mca-params.conf
    # shellcheck disable=SC2016 # for the launcher to expand
    printf '#!/bin/sh\necho "${OMPI_MCA_%s-unset}"\n' "$1" >bin/mpirun
    chmod +x bin/mpirun
    expect_output "$3" env -i "${quiet[@]}" bin/mpirun "${@:4}"
    expect_output "$3" env -i PATH="$PWD/bin" "${quiet[@]}" /bin/sh -c 'mpirun "$@"' sh "${@:4}"
    expect_output ob1 env -i "OMPI_MCA_$1=ob1" "${quiet[@]}" bin/mpirun
}

# Open MPI 4 stops if it gets both the list and its internal twin.
extends_the_list_where_it_is() {
    local list=mca_base_env_list
    # shellcheck disable=SC2016 # for the inner shell
    local show=(/bin/sh -c 'echo "$OMPI_MCA_mca_base_env_list_internal$OMPI_MCA_mca_base_env_list$3"' sh)
    expect_output 'A;LD_PRELOAD;ASAN_OPTIONS' env -i "${quiet[@]}" "${show[@]}" --mca $list A
    echo "--mca $list B=1" >tuned
    expect_output 'B=1;LD_PRELOAD;ASAN_OPTIONS' env -i "${quiet[@]}" "${show[@]}" --tune tuned
    mkdir .openmpi
    echo "$list = C=1;D # mine" >.openmpi/mca-params.conf
    expect_output 'C=1;D;LD_PRELOAD;ASAN_OPTIONS' env -i HOME="$PWD" "${quiet[@]}" "${show[@]}"
    printf '# Ren\351, in Latin-1\n' >>.openmpi/mca-params.conf
    expect_output 'C=1;D;LD_PRELOAD;ASAN_OPTIONS' env -i HOME="$PWD" "${quiet[@]}" "${show[@]}"
}

runs_a_program_with_asan() {
    ASAN_OPTIONS=exitcode=9 expect_output '' "${quiet[@]}" "$scratch/with-asan"
    sets ASAN_OPTIONS verify_asan_link_order=0:exitcode=9 ASAN_OPTIONS=exitcode=9 "$run"
}

# watched COMMAND...: outside any scheduler's job, and with the watcher's file in this directory.
watched() {
    env -i PATH="$PATH" TMPDIR="$PWD" UCX_NET_DEVICES=lo "$run" "$@"
}

# notes STATUS COMMAND...
notes() {
    expect "$1" '^weft-run: no process used Weft' watched "${@:2}"
    expect_output '' find . -name 'weft-run.*'
}

keeps_silent() {
    watched "$@" 2>&1 | cat >output || :
    expect 1 '^0$' grep -c 'no process used' output
    expect_output '' find . -name 'weft-run.*'
}

# What these wait for is the watcher's leaving.
# shellcheck disable=SC2016 # for the inner shell
until_unwatched='for i in $(seq 600); do [ -e "$WEFT_RUN_USAGE_FILE" ] || exit 0; sleep 0.1; done'

silent_about_a_script_with_remote_ranks() {
    echo "sh -c '$until_unwatched' mpirun --host elsewhere" >job
    keeps_silent sh job
}

silent_while_the_job_goes_on() {
    keeps_silent sh -c "($until_unwatched) &"
}

# The command is the process that was started, in the same group and session, with nothing added.
command_is_left_as_it_is() {
    # shellcheck disable=SC2016 # for the inner shell
    local probe='echo $PPID; cut -d" " -f5-8 /proc/$$/stat; ls /proc/$$/fd
        grep -E "^Sig(Blk|Ign)" /proc/self/status; grep -l "^PPid:.$$\$" /proc/[0-9]*/status -s >children
        wc -l <children'
    env -i PATH="$PATH" sh -c "$probe" >alone
    env -i PATH="$PATH" "$run" sh -c "$probe" >under 2>/dev/null
    diff alone under
}

check "--help" expect 0 '^Usage: weft-run' "$run" --help
check "--version" expect 0 '^weft-run \(Weft\) [0-9.]+$' "$run" --version
check "no command" expect 125 "no command" "$run" --report
check "an unknown option" expect 125 "unknown option '--reprot'" "$run" --reprot true
check "a missing command" expect 127 "cannot run 'no-such-command'" "$run" no-such-command
check "a command that cannot run" expect 126 "Permission denied" "$run" /dev/null
check "the command's status" expect 7 '^$' "${quiet[@]}" sh -c 'exit 7'
check "the command's arguments" expect_output '[--help][a b][]' "${quiet[@]}" -- printf '[%s]' --help 'a b' ''

check "preloads the four libraries" sets LD_PRELOAD "$all_four" "$run"
check "--keep-ucs preloads libucp only" sets LD_PRELOAD "$lib/libucp.so.0" "$run" --keep-ucs
check "UCC implies it" sets LD_PRELOAD "$lib/libucp.so.0" OMPI_MCA_coll_ucc_enable=1 "$run"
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
for setting in OMPI_MCA_opal_common_ucx_{tls,devices}=any \
    MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1; do
    name=${setting%=*}
    check "sets $setting" sets "$name" "${setting#*=}" "$run" --nolocal
    check "keeps the user's $name" sets "$name" mine "$name=mine" "$run" --nolocal
done
check "respects a setting made under another name" respects_synonyms
check "forces nothing unasked" forces_nothing
check "admits ucx past Debian's pml" admits_ucx pml 'pml = ^ucx' ^none
check "admits ucx past Debian's osc" admits_ucx osc 'osc = ^ucx,pt2pt' ^pt2pt
check "admits ucx beside a site's choice" admits_ucx pml 'pml=ob1' ^cm
check "leaves a file that admits ucx" admits_ucx pml $'# pml = ^ucx\npml = ^cm' unset
check "leaves fault tolerance its pml" admits_ucx pml 'pml = ^ucx' unset --with-ft ulfm
if compile -fsanitize=address -o "$scratch/with-asan" -xc - <<<'int main(void) { return 0; }' &&
    "$scratch/with-asan"; then
    check "runs a program built with AddressSanitizer" runs_a_program_with_asan
else
    echo "skipped: a program built with AddressSanitizer, since none runs here"
fi

check "leaves the command as it is" command_is_left_as_it_is
check "notes that Weft was not used" notes 7 sh -c 'exit 7'
# shellcheck disable=SC2016 # for the inner shell
check "notes it after a signal" notes 137 sh -c 'kill -KILL $$'
check "notes a context with no traffic" notes 0 "$staged_bindir/ucx_info" -p -u t
check "notes it for this host by name" notes 0 true -hosts localhost:2,127.0.0.1
check "no note after traffic" keeps_silent sh -c \
    "'$staged_bindir/ucx_info' -p -u t; '$staged_bindir/ucx_perftest' -l -t tag_bw -n 10"
check "no note for a command that did not start" keeps_silent no-such-command
check "no note with other hosts" keeps_silent true --host=localhost,node2
check "no note with a host file" keeps_silent sh -c 'true -hostfile nodes'
check "no note with other hosts in a script" silent_about_a_script_with_remote_ranks
check "no note while the job goes on" silent_while_the_job_goes_on
check "no note in a scheduler's job" expect_output '' env SLURM_JOB_ID=1 "$run" true
check "does not repeat a misplaced secret" \
    expect 127 "cannot run 'UCX_LISTENER_SECRET=[.]{3}'" "$run" UCX_LISTENER_SECRET=hunter2 true

patterns=PMIX_MCA_pmdl_ompi_include_envars
list=OMPI_MCA_mca_base_env_list
check "forwards in Open MPI 5" \
    sets $patterns 'OMPI_*,OPAL_*,LD_PRELOAD,ASAN_OPTIONS,UCX_*,MPI_UCX_*,OSHMEM_UCX_*' "$run"
check "extends the user's patterns" \
    sets $patterns 'A*,UCX_*,LD_PRELOAD,ASAN_OPTIONS,MPI_UCX_*,OSHMEM_UCX_*' $patterns='A*,UCX_*' "$run"
check "forwards in Open MPI 4" \
    sets ${list}_internal 'LD_PRELOAD;ASAN_OPTIONS;UCX_TLS;UCX_REPORT' UCX_TLS=tcp OTHER=1 "$run" --report
check "extends the user's list" \
    sets $list 'A+UCX_TLS=sm+LD_PRELOAD+ASAN_OPTIONS' \
    $list=A+UCX_TLS=sm ${list}_delimiter=+ UCX_TLS=tcp "$run"
check "extends a list from elsewhere" extends_the_list_where_it_is
finish
