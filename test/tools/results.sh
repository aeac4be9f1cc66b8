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

# opens_version_1 KIND: the tools of the first release wrote these files. Never write them again.
opens_version_1() {
    local kind=$1 data=$abs_top_srcdir/test/tools/version1
    weft-plot -o out.svg "old=$data/perftest.$kind"
    for name in '\[small\]' '=1+1' '|a,"b"'; do
        expect_output 4 points out.svg "old, $name"
    done
    expect 0 '<title>old, =1\+1 at 64 B: 0.358</title>' cat out.svg
    weft-plot -o out.svg "old=$data/bench.$kind"
    expect_output 4 points out.svg 'old, batch_size 2'
}

names_stay_text() {
    printf '\xef\xbb\xbf=1+1 -s 8\r\n[small] -s 16\r\n<b>\033[2J -s 32\r\n' >names
    timeout 60 ucx_perftest -l -t tag_bw -n 10 -b names --csv out.csv --plot out.svg >table
    timeout 60 ucx_perftest -l -t tag_bw -n 10 -b names -f -v >printed.csv
    for file in out.csv printed.csv; do
        expect_output "'=1+1"$'\n"[small]"\n<b>?[2J' bash -c "sed 1d $file | cut -d, -f1"
    done
    expect 1 '^table:0$' grep -c $'\033' table out.svg
    weft-plot -o again.svg a=out.csv
    for name in '=1+1' '\[small\]' '&lt;b&gt;?\[2J'; do
        expect_output 2 points again.svg "a, $name"
    done
}

# repeated COUNT FORMAT: with each number from 1 up in place of %g.
repeated() {
    seq -s '' -f "$2" "$1" | tr -d '\n'
}

refuses_batch() {
    expect 1 "$1" timeout 60 ucx_perftest -l -t tag_bw "${@:2}"
}

batch_files_have_limits() {
    refuses_batch 'batch file /dev/zero: it is too large; the limit is 1 MiB' -b /dev/zero
    refuses_batch 'it is too large' -b <(yes 'a -s 8')
    refuses_batch ':1: there are too many bytes in this line' -b <(echo "a $(repeated 1000 ' -s %g')")
    refuses_batch ':1: there are too many bytes in a name' -b <(repeated 1000 'a%g')
    refuses_batch 'line 2 is not UTF-8 text' -b <(printf 'a\n\xb5s\n')
    seq 1000 >many
    refuses_batch 'too many tests in this run; the limit is 100000' -b many -b many -b many
    refuses_batch 'too many tests in this run' -b many --sweep 1:1G:1.1
    refuses_batch 'too many options and pieces' -b many -s 1:1M
    refuses_batch 'would overwrite the batch file' -b many --csv ./many
}

# refuses_results PATTERN, from stdin
refuses_results() {
    cat >results
    expect 1 "$1" timeout 60 weft-plot -o out.svg results
}

results_have_limits() {
    expect 1 'it is too large; the limit is 64 MiB' timeout 60 weft-plot -o out.svg /dev/zero
    repeated 60000 'c%g,' | refuses_results 'too many columns; the limit is 256'
    seq -f '%g,1' 100002 | refuses_results 'line 100002: there are too many rows'
    echo "a,$(repeated 1000 'b%g')" | refuses_results 'too many bytes in a name'
    printf '\xff\xfea\0,\0b\0' | refuses_results 'line 1 is not UTF-8 text'
    printf 'n,y\n1,\033[2J\n' | refuses_results "has '\?\[2J' under y"
    expect 2 'would overwrite the results' weft-plot -o ./results results
}

json_has_limits() {
    local start='{"format": "weft-results", "version": 1, "rows": ['
    { echo "$start" && head -c 200000 /dev/zero | tr '\0' '['; } |
        refuses_results 'too many levels of nesting; the limit is 16'
    echo "$start{$(repeated 60000 '"k%g": 1,') \"z\": 1}]}" | refuses_results 'too many keys'
    echo "${start}1]}" | refuses_results 'row 1 must be an object'
}

keeps_secrets() {
    local line=UCX_LISTENER_SECRET=hunter2
    env $line UCX_REPORT=y UCX_LOG_LEVEL=trace "${sweep[@]}" --csv out.csv --plot out.svg >log 2>&1
    env $line ucx_info -c -f -d -p -w -e -u t >>log 2>&1
    echo $line >settings
    for command in "ucx_perftest -l -b settings" "ucx_perftest -l $line" "ucx_info -c $line" \
        "weft-bench --obj_secret_keyhunter2" "weft-bench --obj_secret:hunter2"; do
        # shellcheck disable=SC2086 # several words
        ! $command >>log 2>&1 || fail "$command succeeded"
    done
    expect 1 '^log:0$' grep -ci hunter log out.csv out.svg
}

check "ucx_perftest saves what it prints" saves_what_it_prints
check "weft-bench saves what it prints" bench_saves_what_it_prints
if grep -q 'define WEFT_HAVE_NLOHMANN_JSON' "$abs_top_builddir/config.h"; then
    check "JSON holds all that a plot needs" writes_json
    check "JSON of version 1 opens whole" opens_version_1 json
    check "JSON has limits" json_has_limits
else
    check "JSON is refused, with a remedy" expect 1 'has no JSON; use CSV' "${sweep[@]}" --json out
fi
check "weft-plot draws several runs" plots_several_runs
check "ucx_perftest shows progress" shows_progress_only_on_a_terminal "${sweep[@]:2}"
check "weft-bench shows progress" shows_progress_only_on_a_terminal "${bench[@]:2}"
check "a bad path fails before the run" fails_before_the_run
check "weft-plot fails clearly" plot_fails_clearly
check "CSV of version 1 opens whole" opens_version_1 csv
check "names stay text" names_stay_text
check "batch files have limits" batch_files_have_limits
check "result files have limits" results_have_limits
check "no output repeats a secret" keeps_secrets
finish
