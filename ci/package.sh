#!/bin/sh
# Makes the Debian package and the tarball from built programs, and runs the demo from each.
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
root=$work/debian/xdna-accel
mkdir -p "$root/DEBIAN"
mv "$usr" "$root/usr"
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$root"/usr/bin/* | cut -d = -f 2-)
architecture=$(dpkg --print-architecture)
cat - packaging/control > "$root/DEBIAN/control" <<END
Package: xdna-accel
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-$(git log -1 --format='%an <%ae>')}
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f 1)
Depends: ${depends:?}
END
deb=xdna-accel_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$work/$deb" >/dev/null
try usr dpkg --extract "$work/$deb" .
mv "$work/$deb" "$out"
echo "made $out/$deb"
