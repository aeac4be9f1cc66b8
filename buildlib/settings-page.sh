#!/bin/bash
# Usage: buildlib/settings-page.sh [--check] UCX_INFO [PAGE]
# Rewrites the list of all settings in docs/settings.md from the tables in the code, as UCX_INFO
# prints them. That must be from a build with every optional part. --check changes nothing, takes
# any build, and fails if the page differs.
set -euo pipefail
source "$(dirname "$0")/common.sh"
answer_help "$@"

checks=false
[ "${1:-}" != --check ] || { checks=true && shift; }
ucx_info=${1:?$(usage)}
page=${2:-$root/docs/settings.md}
begin='<!-- From here to the next comment, buildlib/settings-page.sh writes this page. -->'
end='<!-- The end of what it writes. -->'

# A row for each setting, under a heading for each table.
generate() {
    env -i "$(realpath "$ucx_info")" -c -f | awk '
        function cell(text) { gsub(/\|/, "\\|", text); gsub(/UCX_[A-Z0-9_]+/, "`&`", text); return text }
        function kind(text) { # The page has a table of their syntax.
            sub(/^all, names .*/, "a list", text); sub(/ such as [^ ]+, [^ ]+ or [^ ,]+/, "", text)
            sub(/^one line of /, "", text); sub(/^one of /, "", text); sub(/a whole number from /, "", text)
            return text
        }
        /^# Takes: / { part = "takes"; $0 = "# " substr($0, 10) }
        /^# Default:/ { part = "default"; $0 = "# " substr($0, 12) }
        /^# / { said[part] = said[part] (said[part] == "" ? "" : " ") substr($0, 3) }
        /^$/ { if (said[""] != "") title = said[""]; delete said; part = "" }
        /^UCX_/ && part != "" {
            if (title != "")
                printf "\n### %s\n\n| Setting | Default | Takes | Meaning |\n|---|---|---|---|\n", title
            printf "| `%s` | %s | %s | %s |\n", substr($0, 1, index($0, "=") - 1),
                said["default"] == "" ? "" : "`" said["default"] "`", cell(kind(said["takes"])), cell(said[""])
            title = ""; delete said
        }'
}

# The beginnings of the names of settings that this build leaves out with their transports.
unbuilt() {
    local built
    built=$("$ucx_info" -b | grep Transports:)
    grep -qw rc <<<"$built" || echo -n 'RC_|IB_|RCACHE_|MAX_RNDV_RAILS|'
    for vendor in cuda rocm ze; do
        grep -qw "${vendor}_copy" <<<"$built" || echo -n "${vendor^^}_|"
    done
}

rows() {
    grep '^| `UCX_' | grep -vE "^\| \`UCX_($(unbuilt)\$)"
}

[ "$(grep -cxF -e "$begin" -e "$end" "$page")" = 2 ] || die "$page has lost its two comments"
generated=$(generate)
if $checks; then
    diff <(sed -n "\|^$begin|,\|^$end|p" "$page" | rows) <(rows <<<"$generated") ||
        die "$page (<) differs from the code (>); change the code's text, and run" \
            "'buildlib/settings-page.sh BUILD/ucx_info'"
else
    [ -z "$(unbuilt)" ] || die "$ucx_info lacks the settings that begin with $(unbuilt); build it with all parts"
    text=$(sed "\|^$begin|q" "$page" && echo "$generated" && echo && sed -n "\|^$end|,\$p" "$page")
    echo "$text" >"$page"
fi
