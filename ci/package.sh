#!/bin/sh
# Makes the Debian packages and the tarball from built programs, and runs the demo from each that has them.
#
#   ci/package.sh BINARIES OUT
set -eu

binaries=$(realpath "$1")
out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
source=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

version=$("$binaries/xdna-accel" --version | cut -d ' ' -f 2)
tarball=xdna-accel-$version-$(uname -m)-linux
usr=$work/$tarball
install -D --strip -t "$usr/bin" "$binaries/xdna-accel" "$binaries/xdna-guest-run"
"$binaries/xdna-accel" manual "$usr/share"
gzip -9n "$usr"/share/man/man1/*
install -D -m 644 -t "$usr/share/xdna-accel/examples" examples/*.tosa examples/*.mlir
install -D -m 644 -t "$usr/share/doc/xdna-accel" README.md CONTEXT.md LICENSE-APACHE LICENSE-MIT NOTICE
cp -r docs "$usr/share/doc/xdna-accel"
install -m 644 packaging/copyright "$usr/share/doc/xdna-accel"
install -D -m 644 -t "$usr/lib/systemd/system" packaging/xdna-accel@.service

# guest_files PREFIX: the guest module's source, for DKMS, and its udev rule.
guest_files() {
    grep -qx "PACKAGE_VERSION=\"$version\"" guest/dkms.conf
    install -D -m 644 -t "$1/src/xdna-guest-$version" guest/*.[ch] guest/Kbuild guest/dkms.conf
    install -D -m 644 -t "$1/lib/udev/rules.d" guest/*.rules
}
guest_files "$usr"

# try PREFIX COMMAND...: unpacks with COMMAND, and runs the demo in an empty folder.
try() {
    prefix=$1
    shift
    mkdir "$work/try"
    (
        cd "$work/try"
        "$@"
        if ldd "$prefix/bin/xdna-accel" | grep -E 'libMLIR|libLLVM|llvm-'; then
            echo "the program needs MLIR at run time" >&2
            exit 1
        fi
        env -i "$prefix/bin/xdna-accel" run "$prefix/share/xdna-accel/examples/fp8_matmul.tosa" --verify
        test -s "$prefix/share/man/man1/xdna-accel-serve.1.gz"
        test -s "$prefix/share/bash-completion/completions/xdna-accel"
        for file in LICENSE-APACHE LICENSE-MIT NOTICE; do
            cmp "$source/$file" "$prefix/share/doc/xdna-accel/$file"
        done
    )
    rm -r "$work/try"
}

mkdir -p "$out"
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
    -czf "$work/$tarball.tar.gz" "$tarball"
try "$tarball" tar -xzf "$work/$tarball.tar.gz"
mv "$work/$tarball.tar.gz" "$out"
echo "made $out/$tarball.tar.gz"

if ! command -v dpkg-deb >/dev/null; then
    echo "This system has no dpkg-deb, so no Debian package was made." >&2
    exit 0
fi

# build_package NAME ARCHITECTURE DEPENDS: packs $work/debian/NAME, and names the file in $deb.
build_package() {
    tree=$work/debian/$1
    mkdir -p "$tree/DEBIAN"
    cat - "packaging/$1.control" > "$tree/DEBIAN/control" <<END
Package: $1
Version: $version
Architecture: $2
Maintainer: ${MAINTAINER:-$(git log -1 --format='%an <%ae>')}
Installed-Size: $(du -sk --apparent-size "$tree/usr" | cut -f 1)
Depends: $3
END
    deb=$1_${version}_$2.deb
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$work/$deb" >/dev/null
}

root=$work/debian/xdna-accel
mkdir -p "$root"
rm -r "$usr/src" "$usr/lib/udev"
mv "$usr" "$root/usr"
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$root"/usr/bin/* | cut -d = -f 2-)
build_package xdna-accel "$(dpkg --print-architecture)" "${depends:?}"
try usr dpkg --extract "$work/$deb" .
mv "$work/$deb" "$out"
echo "made $out/$deb"

root=$work/debian/xdna-guest-dkms
guest_files "$root/usr"
install -D -m 644 -t "$root/usr/share/doc/xdna-guest-dkms" packaging/copyright LICENSE-MIT
mkdir "$root/DEBIAN"
for script in postinst prerm; do
    sed "s/@VERSION@/$version/" "packaging/xdna-guest-dkms.$script" > "$root/DEBIAN/$script"
    chmod 755 "$root/DEBIAN/$script"
done
build_package xdna-guest-dkms all dkms
mv "$work/$deb" "$out"
echo "made $out/$deb"
