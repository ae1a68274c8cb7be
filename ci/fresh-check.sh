#!/bin/sh
# In a new minimal Debian tree: installs the package and runs it with no MLIR, then runs `make demo`
# in a clone, and checks that a graph compiles to the same bytes there as here. Needs root.
#
#   ci/fresh-check.sh PACKAGE.deb PROGRAM
set -eu

package=$(realpath "$1")
program=$(realpath "$2")
repository=$(realpath "$(dirname "$0")/..")
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

"$repository/ci/debian-tree.sh" "$root" gcc,libc6-dev,make

git clone --quiet "$repository" "$root/clone"
cp "$package" "$root/package.deb"
"$program" compile "$repository/examples/fp8_matmul.tosa" -o "$root/outside.xdna"
cat > "$root/check" <<'END'
set -eux
apt-get -qq update
apt-get -qq install ./package.deb
test ! -e /usr/lib/llvm-22
xdna-accel run /usr/share/xdna-accel/examples/fp8_matmul.tosa --verify
make -C clone demo
clone/target/release/xdna-accel compile clone/examples/fp8_matmul.tosa -o inside.xdna
cmp inside.xdna outside.xdna
END

# The mounts exist only in this namespace, so removing the tree cannot reach through them.
mkdir "$root/rust"
# shellcheck disable=SC2016
unshare --mount sh -euc '
    mount -t proc proc "$1/proc"
    mount --bind -o ro "$2" "$1/rust"
    exec env -u CARGO_TARGET_DIR -u CARGO_HOME PATH=/rust/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        chroot "$1" sh /check
' - "$root" "$(rustc --print sysroot)"
