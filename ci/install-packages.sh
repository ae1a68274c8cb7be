#!/bin/sh
# Installs the missing Debian packages of one group in debian-packages.txt. Never removes one.
#
#   ci/install-packages.sh GROUP
set -eu

group=$1
wanted=$(sed -n "s/^$group //p" "$(dirname "$0")/debian-packages.txt" | xargs)
if [ -z "$wanted" ]; then
    echo "ci/debian-packages.txt has no group '$group'" >&2
    exit 2
fi

if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get, so nothing was installed. It needs its own form of: $wanted" >&2
    exit 0
fi

missing=
for package in $wanted; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

apt() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get --quiet=2 -o DPkg::Lock::Timeout=300 "$@"
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

echo "Installing$missing" >&2
# One unreachable third-party source fails the update, though Debian's own lists arrived.
apt update || echo "apt-get update failed; trying the package lists that are here" >&2
# shellcheck disable=SC2086
if ! apt install --yes --no-install-recommends --no-remove $missing; then
    echo "Could not install$missing." >&2
    echo "Debian 12 (with its security suite) and 13 carry them; elsewhere see docs/install.md." >&2
    exit 1
fi
