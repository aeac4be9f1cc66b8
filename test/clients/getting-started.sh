#!/bin/bash
# Usage: test/clients/getting-started.sh PREFIX
# Runs the sh blocks of docs/getting-started.md in one shell, and looks for each line of its text
# blocks in what they print, whatever the numbers. PREFIX is where the release build installs.
source "$(dirname "$0")/clients.sh"
page=$root/docs/getting-started.md
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
provide_openmpi

# blocks LANGUAGE PAGE
blocks() {
    sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$2"
}

without_numbers() {
    sed -E 's/[0-9][0-9.]*/N/g; s/ +/ /g'
}

# A stand-in for the top of the tree. Its quick start keeps the release build's arguments, since
# others would build everything again.
lay_out_tree() {
    mkdir build contrib
    ln -s "$prefix" build/install
    ln -s "$root/examples" .
    echo "exec '$root/contrib/quickstart.sh' $(cut -s -d ' ' -f 2- "$build_root/release/arguments")" \
        >contrib/quickstart.sh
    chmod +x contrib/quickstart.sh
}

# works PAGE
works() {
    local missing
    # What the doctor finds is the machine's fault.
    echo 'ucx_info() { command ucx_info "$@" || [ $? -eq 3 ]; }' >commands
    # Only here, so that the quick start builds with its usual tools.
    echo "weft-run() { PATH=$openmpi/bin:\$PATH command weft-run \"\$@\"; }" >>commands
    blocks sh "$1" | grep . >>commands
    isolated "${deadline[@]}" bash -ex commands 2>&1 | tee output || return
    missing=$(blocks text "$1" | without_numbers | grep -vxFf <(without_numbers <output) || :)
    [ -z "$missing" ] || fail "it did not print: $missing"
}

page_works() {
    lay_out_tree
    works "$page"
}

notices_rot() {
    printf '%s\n' '```sh' 'echo 1 new' '```' '```text' '2 new' 'old' '```' >stale.md
    expect 1 'it did not print: old$' works stale.md
    printf '%s\n' '```sh' 'false' 'echo' '```' >broken.md
    expect 1 '^\+ false' works broken.md
}

check "the commands of docs/getting-started.md" page_works
check "a stale page is noticed" notices_rot
finish
