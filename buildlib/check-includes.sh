#!/bin/bash
# check-includes.sh SRC: prints each place under SRC that breaks the layering, and fails if any.
set -euo pipefail
cd "${1:?usage: check-includes.sh SRC}"

mapfile -t sources < <(find . -name '*.h' -o -name '*.c' -o -name '*.cc' -o -name '*.cu' | sort)
awk '
BEGIN {
    height["ucs"] = 1; height["uct"] = 2; height["compat"] = 2
    height["ucp"] = 3; height["weft"] = 3; height["agent"] = 4; height["tools"] = 5

    # A folder may include only itself and those before it. "." is the top of its layer.
    order("ucs", "sys type base containers os config threads memory")
    order("uct", "api base cm gpu/kit gpu self shm tcp ib/common ib/rc ib " \
                 "cuda/base cuda/cuda_ipc cuda/cuda_copy cuda rocm ze .")
    order("ucp", "api api/device select base mem session copy proto tag am stream rma wireup core calls")

    vendor["^(infiniband|rdma)/"] = "uct/ib/"
    vendor["^(cuda[^/]*|nvml|nvrtc)[.]h$"] = "uct/cuda/"
    vendor["^(hip|hsa)/"] = "uct/rocm/"
    vendor["^level_zero/"] = "uct/ze/"

    public = "^(ucp/api/|weft/|ucs/(type/|config/types|memory/memory_type|sys/(compiler_def|device_code)))"

    # What the agent may compile in: libucs_stateless.la, and headers that need no source.
    stateless = "^ucs/(base/(bytes|error|non_movable|text)|config/text_file|" \
                "os/(birthplace|clock|events|fd|hash|signals))[.]"

    device_headers = "^uct/(gpu/|api/(device|registry)[.]h$)"
    split("uct::gpu GpuContext Allocation AllocationName AdapterKeys MemReg MemRegRef Registry " \
          "Extent", device_names, " ")
    device_rule = "only ucp/mem and ucp/copy know of GPUs and adapters"
}

function order(name, folders, list, count, i) {
    is_ordered[name] = 1
    count = split(folders, list, " ")
    for (i = 1; i <= count; i++)
        rank[list[i] == "." ? name : name "/" list[i]] = i
}

function layer(path) { return substr(path, 1, index(path, "/") - 1) }
function folder(path) { sub(/\/[^\/]*$/, "", path); return path }
function is_unlisted(path) { return (layer(path) in is_ordered) && !(folder(path) in rank) }
function ignores_devices(path) { return layer(path) == "ucp" && path !~ /^ucp\/(mem|copy)\// }

# Each folder of uct is a transport, but for those that all transports share.
function transport(path, parts) {
    if (split(path, parts, "/") < 3 || parts[1] != "uct" || parts[2] ~ /^(api|base|cm|gpu)$/)
        return ""
    return parts[2]
}

function fault(header, pattern) {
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
    if (layer(file) == "agent" && layer(header) != "agent" && header !~ public && header !~ stateless)
        return "the agent uses only the public API, and the stateless parts of ucs"
    if (file ~ stateless && header !~ public && header !~ stateless)
        return "a stateless part of ucs includes only others"
    if (ignores_devices(file) && header ~ device_headers)
        return device_rule
    if (is_unlisted(header))
        return folder(header) " is missing from the order in check-includes.sh"
    if (layer(header) == layer(file) && (folder(file) in rank) && rank[folder(header)] > rank[folder(file)])
        return folder(header) " comes after " folder(file)
    return ""
}

function report(text) {
    printf "%s:%d: %s\n", file, FNR, text
    faults++
}

# The line without its comments and strings. `in_comment` carries a /* over to the next line.
function code_of(line, code, token) {
    line = (in_comment ? "/*" : "") line
    in_comment = 0
    while (match(line, /"([^"\\]|\\.)*"|\/\/.*|\/\*/)) {
        code = code substr(line, 1, RSTART - 1) " "
        token = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
        if (token == "/*") {
            in_comment = index(line, "*/") == 0
            line = in_comment ? "" : substr(line, index(line, "*/") + 2)
        }
    }
    return code line
}

FNR == 1 {
    file = substr(FILENAME, 3)
    in_comment = 0
    if (is_unlisted(file))
        report(folder(file) " is missing from the order in check-includes.sh")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    split($0, quoted, /["<>]/)
    if ((why = fault(quoted[2])) != "")
        report("includes " quoted[2] ": " why)
    next
}

ignores_devices(file) {
    words = " " code_of($0) " "
    for (i in device_names)
        if (words ~ "[^A-Za-z0-9_]" device_names[i] "[^A-Za-z0-9_]")
            report("names " device_names[i] ": " device_rule)
}

END { exit faults > 0 }' "${sources[@]}" </dev/null
