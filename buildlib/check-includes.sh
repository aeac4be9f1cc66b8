#!/bin/bash
# check-includes.sh SRC: prints each #include under SRC that breaks the layering, and fails if any.
set -euo pipefail
cd "${1:?usage: check-includes.sh SRC}"

grep -rnE --include='*.h' --include='*.c' --include='*.cc' --include='*.cu' \
    '^\s*#\s*include\s*["<]' . | awk '
BEGIN {
    height["ucs"] = 1; height["uct"] = 2; height["compat"] = 2
    height["ucp"] = 3; height["weft"] = 3; height["agent"] = 4; height["tools"] = 5

    vendor["^(infiniband|rdma)/"] = "uct/ib/"
    vendor["^(cuda[^/]*|nvml|nvrtc)[.]h$"] = "uct/cuda/"
    vendor["^(hip|hsa)/"] = "uct/rocm/"
    vendor["^level_zero/"] = "uct/ze/"

    public = "^(ucp/api/|weft/|ucs/(type/|config/types|memory/memory_type|sys/compiler_def))"
}

function layer(path) { return substr(path, 1, index(path, "/") - 1) }

# Each folder of uct is a transport, but for those that all transports share.
function transport(path, parts) {
    if (split(path, parts, "/") < 3 || parts[1] != "uct" || parts[2] ~ /^(api|base|cm|gpu)$/)
        return ""
    return parts[2]
}

function fault(file, header, pattern) {
    if (header ~ /(^|\/)[.][.]\//)
        return "name headers from src/, without .."
    for (pattern in vendor)
        if (header ~ pattern && index(file, vendor[pattern]) != 1)
            return "this vendor belongs in " vendor[pattern]
    if (!(layer(header) in height))
        return ""
    if (!(layer(file) in height))
        return "its folder has no place in the layers of check-includes.sh"
    if (height[layer(header)] > height[layer(file)])
        return layer(header) " is above " layer(file)
    if (layer(header) == "compat" && layer(file) != "compat")
        return "compat is not part of libucp"
    if (transport(file) != "" && transport(header) != "" && transport(file) != transport(header))
        return "a transport includes no other transport"
    if (file ~ /^ucp\/select\// && header !~ /^(ucs|ucp\/select)\//)
        return "ucp/select sees plain data only"
    if (layer(file) == "agent" && layer(header) != "agent" && header !~ public)
        return "the agent uses only the public API"
    return ""
}

{
    split($0, place, ":")
    split($0, quoted, /["<>]/)
    file = substr(place[1], 3)
    why = fault(file, quoted[2])
    if (why != "") {
        printf "%s:%d: includes %s: %s\n", file, place[2], quoted[2], why
        faults++
    }
}

END { exit faults > 0 }'
