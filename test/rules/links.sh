#!/bin/bash
# Each link between the pages leads to a file, and to a heading if it names one.
source "${abs_top_srcdir:?}/test/check.sh"

# prose PAGE: its lines, but for fenced code.
prose() {
    sed "/^\`\`\`/,/^\`\`\`/d" "$1"
}

# anchors PAGE: the names that GitHub gives its headings.
anchors() {
    prose "$1" | sed -nE 's/^#+ //p' | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

# broken_links PAGE...
broken_links() {
    local page link file
    for page in "$@"; do
        prose "$page" | grep -oP '\]\(\K(?![a-z]+:)[^)]+' | sort -u | while read -r link; do
            file=$(dirname "$page")/${link%#*}
            [[ $link != '#'* ]] || file=$page
            if [ ! -e "$file" ] || { [[ $link == *'#'* ]] && ! grep -qxF "${link#*#}" <(anchors "$file"); }; then
                echo "$page: $link"
            fi
        done || [ $? -eq 1 ] # It has no link.
    done
}

all_resolve() {
    local pages
    cd "$abs_top_srcdir"
    mapfile -t pages < <(find ./*.md docs examples test -name '*.md' -not -path 'test/stage/*')
    expect_output '' broken_links "${pages[@]}"
}

notices_broken_ones() {
    printf '%s\n' '## Why, then?' '[a](#why-then) [b](one.md#why-then) [c](two.md) [d](one.md#how)' >one.md
    expect_output $'one.md: one.md#how\none.md: two.md' broken_links one.md
}

check "every link resolves" all_resolve
check "a broken link is noticed" notices_broken_ones
finish
