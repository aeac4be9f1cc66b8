#!/bin/bash
# The installed headers and libraries agree with the tables of facts beside this file.
source "${abs_top_srcdir:?}/test/check.sh"
facts=$abs_top_srcdir/test/abi/ucp-1.22.tsv
imports=$abs_top_srcdir/test/abi/imports.tsv

# Prints a C file that asserts each fact.
assertions() {
    printf '#include <ucp/api/%s.h>\n' ucp device/ucp_host device/ucp_device_types
    echo '#include <ucs/sys/device_code.h>'
    awk -F '\t' '
        # The table gives a type that has no name as a bare "struct", "union" or "enum".
        function has_type(thing, type) {
            if (type ~ /^(|struct|union|enum)$/)
                return 1
            return "__builtin_types_compatible_p(__typeof__(" thing "), " type ")"
        }
        function field(name, type, offset,    dot, record, member) {
            dot = index(name, ".")
            record = substr(name, 1, dot - 1)
            member = substr(name, dot + 1)
            return "offsetof(" record ", " member ") == " offset " && " \
                has_type("((" record "*)0)->" member, type)
        }
        # This form makes clang evaluate a null pointer too.
        function constant(name, value) {
            return "__builtin_constant_p(" name ") ? (long long)(" name ") == " value " : 0"
        }
        function condition(kind, name, type, value) {
            if (kind == "function")
                return has_type(name, type)
            if (kind == "constant")
                return constant(name, value)
            if (kind == "field")
                return field(name, type, value)
            return has_type(name, type) (value == "" ? "" : " && sizeof(" name ") == " value)
        }
        NR > 1 { print "_Static_assert(" condition($1, $2, $3, $4) ", \"" $1 " " $2 " differs\");" }
    ' "$facts"
}

# headers_match INCLUDEDIR
headers_match() {
    assertions | compile -w -fsyntax-only -I"$1" -xc -
}

# Prints "LIBRARY SYMBOL" for each function of the interface and each import of a client.
wanted_exports() {
    awk -F '\t' '$1 == "function" { print "lib" substr($2, 1, 3) ".so.0", $2 }' "$facts"
    awk -F '\t' 'NR > 1 { print $1, $2 }' "$imports"
}

# exports LIBDIR: the same for what the libraries there define.
exports() {
    local library
    for library in libuc{p,s,t,m}.so.0; do
        nm --dynamic --defined-only "$1/$library" | awk -v name="$library" '{ print name, $NF }'
    done
}

# exports_match LIBDIR
exports_match() {
    local missing
    missing=$(comm -23 <(wanted_exports | sort -u) <(exports "$1" | sort -u))
    [ -z "$missing" ] || fail "not exported:"$'\n'"$missing"
}

# notices_edit FACT SED-SCRIPT: the check of the headers blames FACT once they are edited.
notices_edit() {
    cp -r "${staged_includedir:?}" include
    sed -i "$2" include/ucp/api/*.h
    expect 1 "$1 differs" headers_match include
}

notices_a_lost_export() {
    ln -s "${staged_libdir:?}"/libuc{p,s,t}.so.0 .
    compile -shared -fPIC -o libucm.so.0 -xc - <<<'void ucm_test_events(void) {}'
    expect 1 '^libucm.so.0 ucm_vm_munmap$' exports_match .
}

check "the headers match" headers_match "${staged_includedir:?}"
check "the libraries export every symbol" exports_match "${staged_libdir:?}"

check "a wrong constant is noticed" notices_edit "constant UCP_MADV_WILLNEED" 's/WILLNEED = 1/WILLNEED = 2/'
check "a wrong field is noticed" notices_edit "field struct ucp_worker_params.event_fd" 's/int event_fd/long event_fd/'
check "a wrong function is noticed" notices_edit "function ucp_worker_get_efd" 's/int\* fd/long* fd/'
check "a wrong typedef is noticed" notices_edit "typedef ucp_tag_t" 's/uint64_t ucp_tag_t/int64_t ucp_tag_t/'
check "a lost export is noticed" notices_a_lost_export
finish
