# shellcheck shell=bash
# The job that every form of Weft has to do, for tests that have sourced test/check.sh.
export UCX_NET_DEVICES=lo

# transfers_over TRANSPORT COMMAND...: COMMAND runs ucx_perftest, which checks every byte.
transfers_over() {
    UCX_TLS=$1 UCX_REPORT=y timeout 120 "${@:2}" --pair -t tag_bw --sweep 8:1M:32 -n 20 -V 2>&1 | tee output
    expect 0 '^1048576 +20 ' cat output
    expect_output "$1" bash -c "awk '/^weft: pid/ { print \$4 }' output | sort -u"
}

# is_at PREFIX BINDIR: the programs in BINDIR are, and preload, those of the tree at PREFIX.
is_at() {
    expect 0 "^# Prefix: $1\$" "$2/ucx_info" -b
    expect 0 " $1/lib.*/libucp[.]so" "$2/weft-run" cat /proc/self/maps
}

# check_job NAME PREFIX [BINDIR]
check_job() {
    local bindir=${3:-$2/bin}
    check "$1 finds its own parts" is_at "$(realpath "$2")" "$bindir"
    check "$1 transfers over shared memory" transfers_over shm "$bindir/ucx_perftest"
    check "$1 transfers over TCP" transfers_over tcp "$bindir/ucx_perftest"
    check "$1 runs weft-bench" expect 0 'consistency check passed' \
        timeout 120 "$bindir/weft-bench" --check_consistency --max_block_size 8K --num_iter 16
}

module_transfers() {
    timeout 120 "$1" - <<'END'
import weft
sender, receiver = weft.Agent("sender"), weft.Agent("receiver")
sent, received = bytearray(range(251)) * 4096, bytearray(251 * 4096)
sender.register(sent)
ours = receiver.blocks(receiver.register(received), 4096)
theirs = receiver.blocks(receiver.regions(receiver.add_peer(sender.metadata())), 4096)
assert receiver.read(ours, theirs).wait(timeout=60) and received == sent
END
}

# Python ignores SIGPIPE and sets a locale as it starts.
hides_python() {
    local start=(env -i --default-signal PYTHONPATH="${PYTHONPATH:-}" "$1/weft-run" --quiet)
    expect 141 '^$' "${start[@]}" /bin/sh -c 'kill -PIPE $$'
    expect 1 '^$' "${start[@]}" /usr/bin/printenv LC_CTYPE
}

# check_pip_job NAME PYTHON BINDIR
check_pip_job() {
    local package
    package=$(env -C "${scratch:?}" "$2" -c 'import weft; print(weft.__path__[0])')
    check "$1 transfers from Python" module_transfers "$2"
    check "$1 has commands that leave no trace of Python" hides_python "$3"
    check_job "$1" "$package" "$3"
}
