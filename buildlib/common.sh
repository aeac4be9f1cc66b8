# shellcheck shell=bash
# What the scripts in contrib/, .ci/ and test/clients/ share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_root=${WEFT_BUILD_DIR:-$root/build}
openmpi=${WEFT_OPENMPI:-$build_root/openmpi}
mpich=${WEFT_MPICH:-$build_root/mpich}
seaweedfs=${WEFT_SEAWEEDFS:-$build_root/seaweedfs}
python=${WEFT_PYTHON:-$build_root/wheels/bin/python}
guest_kernel=${GUEST_KERNEL:-$build_root/guest/kernel}
jobs=${JOBS:-$(nproc)}

# The scripts share one configured tree, so all that configure looks for is in build_packages.
# shellcheck disable=SC2034 # for the scripts
build_packages=(g++ make autoconf automake libtool pkg-config iproute2
    libibverbs-dev librdmacm-dev libnuma-dev liburing-dev libcurl4-openssl-dev libssl-dev
    nlohmann-json3-dev libze-dev libamdhip64-dev libgtest-dev) test_packages=(nftables cmake valgrind)

say() {
    echo "== $*"
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the running script.
usage() {
    sed -nE '2,${/^#/!q; s/^# ?//p}' "$0"
}

answer_help() {
    if [ "${1:-}" = -h ] || [ "${1:-}" = --help ]; then
        usage
        exit
    fi
}

is_installed() {
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

apt_get() {
    local as_root=()
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || die "sudo is missing; install the packages as root"
        as_root=(sudo)
    fi
    # CI's steps overlap, and apt-get does not wait its turn.
    mkdir -p "$build_root"
    flock "$build_root/apt.lock" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

is_offered() {
    apt-get install --simulate "$1" >/dev/null 2>&1
}

# install_packages PACKAGE...: installs those Debian packages that are missing. Not every release
# and processor has the GPU vendors' headers, and Weft builds without them.
install_packages() {
    local package missing=() offered=()
    if ! command -v apt-get >/dev/null; then
        say "This is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
        return
    fi
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    say "Installing missing packages with apt-get: ${missing[*]}"
    apt_get update
    for package in "${missing[@]}"; do
        if [[ $package =~ ^lib(ze|amdhip64)-dev$ ]] && ! is_offered "$package"; then
            say "apt does not offer $package; going on without it"
        else
            offered+=("$package")
        fi
    done
    apt_get install --no-install-recommends "${offered[@]}"
}

# install_first_offered PACKAGE...: installs the first of them that apt offers, or else the last.
install_first_offered() {
    if command -v apt-get >/dev/null && ! is_installed "$1"; then
        apt_get update
        while [ $# -gt 1 ] && ! is_offered "$1"; do
            shift
        done
    fi
    install_packages "$1"
}

# quietly LOG COMMAND...: keeps COMMAND's output in LOG, and shows the end of it on failure.
quietly() {
    "${@:2}" >"$1" 2>&1 && return
    tail -n 50 "$1" >&2
    die "'${*:2}' failed; all that it printed is in $1"
}

# provide DIRECTORY PACKAGE...: makes a conda environment unless it is there.
provide() {
    [ ! -x "$1/bin/mpiexec" ] && [ ! -x "$1/bin/weed" ] || return 0
    command -v micromamba >/dev/null ||
        die "micromamba is missing, and the tests install MPI and SeaweedFS with it;" \
            "install it, or name conda environments in WEFT_OPENMPI, WEFT_MPICH and WEFT_SEAWEEDFS"
    say "Installing ${*:2} from conda-forge in $1"
    mkdir -p "$build_root"
    quietly "$build_root/micromamba.log" micromamba create -y -p "$1" -c conda-forge "${@:2}"
}

provide_openmpi() {
    provide "$openmpi" ucx=1.22 openmpi=5.0 mpi4py=4.1.2 numpy
}

provide_mpich() {
    provide "$mpich" ucx=1.22 mpich=5.0
}

# What guest.sh needs. The kernel is unpacked and not installed, without most of its drivers.
provide_guest() {
    local package download=$guest_kernel.download
    [ "$(uname -m)" = x86_64 ] || die "the Soft-RoCE guest runs this machine's programs, and only on x86-64"
    install_packages qemu-system-x86 busybox-static kmod xz-utils iproute2 ibverbs-providers
    [ ! -d "$guest_kernel/boot" ] || return 0
    say "Unpacking Debian's kernel in $guest_kernel"
    apt_get update
    package=$(apt-cache depends linux-image-amd64 2>/dev/null | grep -om1 'linux-image-[0-9].*') ||
        die "apt does not offer Debian's kernel; unpack one with 'dpkg -x', and name it in GUEST_KERNEL"
    mkdir -p "$download/kernel"
    quietly "$download/log" env -C "$download" apt-get download "$package"
    dpkg-deb --fsys-tarfile "$download/$package"_*.deb | tar -x -C "$download/kernel" --exclude=sound \
        --exclude={gpu,media,ethernet,wireless,scsi,usb,staging} --exclude=./usr/share
    mv -T "$download/kernel" "$guest_kernel"
    rm -r "$download"
}

provide_seaweedfs() {
    provide "$seaweedfs" seaweedfs=4.18
}

# What builds and tests the Python module, and the nixl and ucxx wheels. These get only the
# dependencies that they load: all of them would bring PyTorch and CUDA.
provide_python() {
    local directory=${python%/bin/python}
    [ -z "${WEFT_PYTHON:-}" ] && [ ! -e "$directory/complete" ] || return 0
    say "Installing pytest, NIXL and UCXX from PyPI in $directory"
    install_packages python3-venv python3-dev &&
        python3 -m venv "$directory" &&
        "$python" -m pip install --quiet 'numpy>=2.1' pytest 'setuptools>=70.1' nanobind==3.1.0 &&
        "$python" -m pip install --quiet --no-deps nixl{,-cu13}==1.5.2 {,lib}ucxx-cu13==0.52.0 \
            'libucx-cu13<1.22' librmm-cu13==26.10.0 rapids-logger==0.3.0 &&
        touch "$directory/complete" && return
    die "cannot make the Python environment $directory"
}

# Best first. Version 22 skips system headers, and so is five times as fast as Debian 12's default.
clang_tidy_versions=(clang-tidy-22 clang-tidy-19 clang-tidy)

# Prints the best clang-tidy that is installed.
clang_tidy() {
    local version
    for version in "${clang_tidy_versions[@]}"; do
        ! command -v "$version" || return 0
    done
    die "clang-tidy is missing; install one of: ${clang_tidy_versions[*]}"
}

# configure_in NAME [CONFIGURE-ARGUMENT]...: configures $build_root/NAME, afresh if the arguments
# have changed. The prefix is $build_root/install. Line numbers are all the debugging information
# by default, since the rest costs a third of the time and changes no code. Objects that match the
# make pattern $unified are compiled a folder at a time: by default the tests', so that the product
# is built just as it is for users.
configure_in() {
    local directory=$build_root/$1 arguments=(--prefix="$build_root/install" "${@:2}")
    [ ! -e "$root/config.status" ] ||
        die "$root is configured in place, which rules out other builds; run 'make distclean' there"
    if [ ! -x "$root/configure" ] || [ "$(cat "$directory/arguments" 2>/dev/null)" != "${arguments[*]}" ]; then
        rm -rf "$directory"
        mkdir -p "$directory"
        [ -x "$root/configure" ] || quietly "$directory/autogen.log" "$root/autogen.sh"
        quietly "$directory/configure.log" env -C "$directory" CFLAGS="${CFLAGS--O2 -g1}" \
            CXXFLAGS="${CXXFLAGS--O2 -g1}" "$root/configure" "${arguments[@]}"
        printf 'unified = %s\ninclude %s\n' "${unified:-test/%}" "$root/buildlib/unified.mk" \
            >"$directory/GNUmakefile"
        echo "${arguments[*]}" >"$directory/arguments"
    fi
}

# make_in NAME MAKE-ARGUMENT...
make_in() {
    say "Building in $build_root/$1"
    quietly "$build_root/$1/make.log" make -C "$build_root/$1" -j "$jobs" "${@:2}"
}

# build NAME TARGET [CONFIGURE-ARGUMENT]...
build() {
    configure_in "$1" "${@:3}"
    make_in "$1" "$2"
}

# Prints the option with which unshare may make namespaces here, or fails if it may not.
unshare_privilege() {
    local option
    for option in --propagation=private --map-root-user; do
        if unshare $option --net --mount ip link set lo up 2>/dev/null; then
            echo $option
            return
        fi
    done
    return 1
}

# isolated COMMAND...: runs COMMAND where its traffic can only go to loopback.
isolated() {
    local privilege
    if privilege=$(unshare_privilege); then
        unshare "$privilege" --net --mount bash -c 'ip link set lo up && exec "$@"' bash "$@"
    else
        UCX_NET_DEVICES=lo "$@"
    fi
}

# summarise STATUS <OUTPUT: counts the cases in what GoogleTest and test/check.sh printed.
# A program that exits with STATUS other than 0 and names no failed case counts as one failure.
summarise() {
    awk -v status="$1" '
        /^(ok - |\[       OK \])/ { passed++ }
        /^(not ok - |\[  FAILED  \].* ms\)$)/ { failed++ }
        /^(skipped: |\[  SKIPPED \].* ms\)$)/ { skipped++ }
        END {
            if (status != 0 && !failed)
                failed = 1
            if (skipped)
                print skipped " skipped"
            print passed + 0 " passed, " failed + 0 " failed"
        }'
}

# Copies a test's log without the cases that passed or were skipped, and what they printed.
only_failures() {
    awk '
        /^\[ RUN      \]/ { printf "%s", held; held = ""; in_case = 1 }
        /^\[(       OK |  SKIPPED )\]/ { held = ""; in_case = 0; next }
        /^(ok - |\[----------\]|$)/ { next }
        in_case { held = held $0 "\n" }
        !in_case { print }
        /^\[  FAILED  \]/ { printf "%s", held; held = ""; in_case = 0 }
        END { printf "%s", held }'
}

# run_tests NAME [MAKE-ARGUMENT]...: `make check` in $build_root/NAME, and a count of its cases.
run_tests() {
    local directory=$build_root/$1 status=0 result
    say "Running the tests in $directory"
    find "$directory" -name '*.trs' -delete
    isolated make -s -C "$directory" check "${@:2}" || status=$?
    while read -r result; do
        say "What failed in ${result%trs}log"
        only_failures <"${result%trs}log"
    done < <(grep -rlE --include='*.trs' '^:test-result: (FAIL|ERROR)' "$directory")
    find "$directory" -name '*.trs' -print0 | sed -z 's/trs$/log/' | xargs -0r cat | summarise $status
    return $status
}
