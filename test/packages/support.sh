# shellcheck shell=bash
# What the scripts that build Weft in other ways share.
source "$(dirname "${BASH_SOURCE[0]}")/../../buildlib/common.sh"
answer_help "$@"
source "$root/test/check.sh"
source "$root/test/packages/job.sh"

# shellcheck disable=SC2034 # for the tests
dependencies=(verbs libnuma cuda rocm ze liburing libcurl openssl json gtest)

# hide_dependencies DIRECTORY: with CPPFLAGS=-IDIRECTORY, no optional dependency can be included.
hide_dependencies() {
    local header
    for header in infiniband/{verbs,mlx5dv}.h rdma/rdma_cma.h numa.h cuda.h hip/hip_runtime_api.h \
        level_zero/ze_api.h liburing.h curl/curl.h openssl/evp.h nlohmann/json.hpp gtest/gtest.h; do
        mkdir -p "$(dirname "$1/$header")"
        echo '#error "this dependency is absent"' >"$1/$header"
    done
}

# build_unified NAME TARGETS CONFIGURE-ARGUMENT...: g++ takes a source that another includes for a
# header, and warns of its anonymous namespace. Clang does not know that warning.
build_unified() {
    local targets
    read -ra targets <<<"$2"
    unified=% configure_in "$1" "${@:3}"
    make_in "$1" "${targets[@]}" \
        WARNING_FLAGS="-Wall -Wextra -Werror -Wno-subobject-linkage -Wno-unknown-warning-option"
}
