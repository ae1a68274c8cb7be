#!/bin/sh
# Makes a minimal Debian tree with some further packages. Needs root.
#
#   ci/debian-tree.sh FOLDER PACKAGE,PACKAGE...
set -eu

root=$1
# The tree takes its release, its mirrors and its network settings from this machine.
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016
sources=$(apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' 'Origin: Debian' | sort -u)
mirror=$(echo "$sources" | awk -v release="$release" '$3 == release { print $2; exit }')
debootstrap --variant=minbase --include="ca-certificates,$2" "$release" "$root" "$mirror"
echo "$sources" > "$root/etc/apt/sources.list"
cp -L --parents /etc/hosts /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt "$root"
apt-config dump Acquire::http Acquire::https > "$root/etc/apt/apt.conf.d/90network"
