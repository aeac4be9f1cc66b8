#!/bin/bash
# Usage: test/packages/options.sh
# configure takes each optional dependency that is there, unless told not to, and fails if one that
# was asked for is missing.
source "$(dirname "$0")/support.sh"
install_packages "${build_packages[@]}"
[ -x "$root/configure" ] || quietly "$scratch/autogen.log" "$root/autogen.sh"
hide_dependencies "$scratch/hidden"

declare -A titles=([verbs]="InfiniBand and RoCE" [libnuma]="nearest adapters first" [cuda]="CUDA module"
    [rocm]="ROCm module" [ze]="Level Zero module" [liburing]="io_uring for files" [libcurl]="S3 objects"
    [openssl]="TLS encryption"
    [json]="JSON results" [gtest]="GoogleTest .make check.")

configure() {
    "$root/configure" --no-create --disable-lto "$@"
}

configure_bare() {
    configure --cache-file="$scratch/bare.cache" CPPFLAGS="-I$scratch/hidden" "$@"
}

# summary_says PATTERN NAME...: the summary is last, and has PATTERN for each, with NAME filled in.
summary_says() {
    local name
    tail -n 20 >summary
    for name in "${@:2}"; do
        expect 0 "^ +${titles[$name]}: +${1//NAME/$name}" cat summary
    done
}

takes_what_is_there() {
    configure | summary_says yes verbs libnuma liburing libcurl openssl json gtest
}

leaves_out_on_request() {
    configure "${dependencies[@]/#/--without-}" | summary_says 'no .--without-NAME.$' "${dependencies[@]}"
}

does_without() {
    configure_bare --enable-werror | summary_says 'no .*(install|name one)' "${dependencies[@]}"
}

verbs_needs_no_libnuma() {
    mkdir hidden
    cp "$scratch/hidden/numa.h" hidden
    configure --with-verbs CPPFLAGS="-I$PWD/hidden" | summary_says 'no .install libnuma-dev' libnuma
}

check "it takes what is there" takes_what_is_there
check "--without- leaves each out" leaves_out_on_request
check "it does without all, and says how to get each" does_without
for name in "${dependencies[@]}"; do
    check "--with-$name fails without it" expect 1 "error: --with-$name.*--without-$name" configure_bare --with-"$name"
done
check "verbs needs no libnuma" verbs_needs_no_libnuma
check "a library that does not link is missing" \
    expect 1 "error: --with-liburing needs" configure --with-liburing LIBURING_CFLAGS=-DX LIBURING_LIBS=-labsent
check "a directory is refused where none is taken" expect 1 "takes no directory" configure_bare --with-json=/opt
finish
