#!/bin/bash
# Progress, result files and plots, as a user gets them from the benchmarks and weft-plot.
source "${abs_top_srcdir:?}/test/check.sh"
PATH=${abs_top_builddir:?}:$PATH
export UCX_NET_DEVICES=lo
sweep=(timeout 60 ucx_perftest -l -t tag_bw --sweep 8:32k:8 -n 20)
bench=(timeout 60 weft-bench --max_block_size 16K --num_iter 4 --warmup_iter 1 --backend POSIX)

# points FILE LABEL: how many points the curves with that label have in the picture.
points() {
    grep -c "<title>$2 at " "$1"
}

saves_what_it_prints() {
    "${sweep[@]}" -v --csv out.csv --plot out.svg --label mine >printed
    expect_output "$(cat printed)" cut -d, -f2-10 out.csv
    expect 0 '^tag_bw,32768,20,.*rndv/rkey_ptr over self' cat out.csv
    expect_output 10 points out.svg mine
}

bench_saves_what_it_prints() {
    "${bench[@]}" --max_batch_size 2 --output csv --csv out.csv --plot out.svg --label mine >printed
    cmp printed out.csv
    expect_output 6 points out.svg 'mine, batch_size 2'
    expect 1 'cannot write absent/out' "${bench[@]}" --csv absent/out
    expect 2 '--listen has no results' timeout 10 weft-bench --listen 127.0.0.1:0 --csv out.csv
}

writes_json() {
    "${sweep[@]}" --json out.json --plot direct.svg --label 'my "run"' >/dev/null
    expect 0 '"size": 32768,$' cat out.json
    weft-plot -o again.svg out.json
    cmp direct.svg again.svg
}

plots_several_runs() {
    "${sweep[@]}" --csv first.csv >/dev/null
    printf '%s -t tag_bw -s %s\n' 8 8 4k 4k >sizes
    timeout 60 ucx_perftest -l -b sizes -n 20 -f -v >a=b.csv
    weft-plot -o out.svg -y overall_mr --title Both first.csv UCX_TLS=self=a=b.csv
    expect_output 5 points out.svg first
    expect_output 2 points out.svg UCX_TLS=self
    expect 0 '>Both</text>' cat out.svg
}

shows_progress_only_on_a_terminal() {
    TERM=xterm timeout 60 script -qec "$*" /dev/null >terminal
    expect 0 '\[#+\.+\] 2/[0-9]+, [0-9]+ s: .*(64 B|8192)' cat terminal
    # Whatever follows a bar begins by erasing it.
    expect 1 '^0$' grep -cP '\] \d+/\d+, [^\r]*(?!\r\033\[K)(\r|$)' terminal
    TERM=xterm timeout 60 "$@" 2>&1 | expect 1 '^0$' grep -c $'\033'
}

fails_before_the_run() {
    echo kept >old.csv
    expect 1 'cannot write absent/out.svg: No such' "${sweep[@]}" --csv old.csv --plot absent/out.svg
    expect_output kept cat old.csv
    expect 1 'cannot write .: Is a directory' "${sweep[@]}" --csv .
    expect 1 'each need a file of their own' "${sweep[@]}" --csv one --plot one
    expect 1 'give --json, --csv and --plot to the client' timeout 10 ucx_perftest -p 0 --csv one
    expect 1 'cannot write /dev/full' "${sweep[@]}" --csv /dev/full
}

plot_fails_clearly() {
    echo 'no rows' >empty
    expect 1 'cannot use empty: it has no results' weft-plot -o out.svg empty
    expect 1 'cannot read absent: No such' weft-plot -o out.svg label=absent
    expect 1 'cannot read .: Is a directory' weft-plot -o out.svg .
    expect 2 'name the picture with -o' weft-plot empty
    expect 2 'unknown option --wide' weft-plot --wide
    expect 2 '-y needs a value' weft-plot -y
    [ ! -e out.svg ]
}

check "ucx_perftest saves what it prints" saves_what_it_prints
check "weft-bench saves what it prints" bench_saves_what_it_prints
if grep -q 'define WEFT_HAVE_NLOHMANN_JSON' "$abs_top_builddir/config.h"; then
    check "JSON holds all that a plot needs" writes_json
else
    check "JSON is refused, with a remedy" expect 1 'has no JSON; use CSV' "${sweep[@]}" --json out
fi
check "weft-plot draws several runs" plots_several_runs
check "ucx_perftest shows progress" shows_progress_only_on_a_terminal "${sweep[@]:2}"
check "weft-bench shows progress" shows_progress_only_on_a_terminal "${bench[@]:2}"
check "a bad path fails before the run" fails_before_the_run
check "weft-plot fails clearly" plot_fails_clearly
finish
