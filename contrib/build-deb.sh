#!/bin/bash
# Usage: contrib/build-deb.sh [CONFIGURE-ARGUMENT]...
# Builds build/weft_VERSION_ARCHITECTURE.deb, which installs under /opt/weft and leaves OpenUCX alone.
# It first installs the packages that are missing. DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"
command -v dpkg-deb >/dev/null || die "dpkg-deb is missing; build the package on Debian or Ubuntu"

prefix=/opt/weft
work=$build_root/deb
tree=$work/debian/weft

has() {
    grep -q "define WEFT_HAVE_$1 " "$build_root/release/config.h"
}

# An installed tree can be moved, so the build that the other scripts make and test serves here too.
lay_out() {
    local program
    rm -rf "$work"
    mkdir -p "$tree"/{DEBIAN,opt,usr/bin,usr/share/{doc/weft,man/man1}}
    make_in release install-strip DESTDIR="$work/stage"
    [ -d "$work/stage$build_root/install" ] || die "the package's prefix is $prefix; leave out --prefix"
    mv "$work/stage$build_root/install" "$tree$prefix"
    cp -r "$root"/{README.md,NEWS,docs} "$tree$prefix/share/doc/weft"
    cp "$root/LICENSE" "$tree/usr/share/doc/weft/copyright"
    # /usr/bin/ucx_* are the names of OpenUCX's own tools.
    for program in $(env -C "$tree$prefix/bin" find . -name 'weft-*' -printf '%f\n'); do
        ln -s "$prefix/bin/$program" "$tree/usr/bin"
        ln -s "$prefix/share/man/man1/$program.1" "$tree/usr/share/man/man1"
    done
    chmod -R u+w,go=rX "$tree"
}

# The package announces no library of its own, so that nothing takes it for libucx0.
linked_packages() {
    printf 'Source: weft\n\nPackage: weft\nArchitecture: any\n' >"$work/debian/control"
    find "$tree$prefix"/{bin,lib} -type f -executable -print0 |
        env -C "$work" xargs -0 dpkg-shlibdeps -O -xweft -S"$tree" -l"$tree$prefix/lib" 2>"$work/shlibdeps.log" |
        sed -n 's/^shlibs:Depends=//p' || die "dpkg-shlibdeps failed:"$'\n'"$(cat "$work/shlibdeps.log")"
}

# These are loaded only on a machine that has RDMA devices.
loaded_packages() {
    ! has VERBS || echo -n "libibverbs1, ibverbs-providers, librdmacm1$(! has LIBNUMA || echo , libnuma1)"
}

describe() {
    local depends
    depends=$(linked_packages) || exit
    sed '/: $/d' >"$tree/DEBIAN/control" <<END
Package: weft
Version: $("$tree$prefix/bin/weft-run" --version | awk '{ print $NF }')
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-The Weft authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk --apparent-size "$tree" | cut -f 1)
Depends: $depends
Recommends: $(loaded_packages)
Section: net
Priority: optional
Description: independent implementation of the UCP communication interface
 Weft moves bytes between processes, from host or GPU memory, over shared
 memory, TCP, InfiniBand and RoCE. It lives in $prefix and replaces nothing:
 weft-run puts one program on it in place of OpenUCX.
END
    (cd "$tree" && find opt usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
}

install_packages "${build_packages[@]}" dpkg-dev
build release all "$@"
lay_out
describe
rm -f "$build_root"/weft_*.deb
quietly "$work/dpkg-deb.log" dpkg-deb --root-owner-group -Zgzip --build "$tree" "$build_root"
say "To install it:"
echo "sudo apt-get install $(echo "$build_root"/weft_*.deb)"
