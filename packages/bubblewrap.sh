#!/usr/bin/env bash
# Builds a static bubblewrap for this machine as FOLDER/bin/tidecell-bwrap. Its source and the licences of all that it
# holds go into FOLDER/licenses, as the LGPL asks.
#
#   packages/bubblewrap.sh FOLDER
#
# It needs Debian's or Ubuntu's gcc and libcap-dev.
set -euo pipefail
[[ $# == 1 ]] || { echo "usage: packages/bubblewrap.sh FOLDER" >&2; exit 2; }
version=0.12.0
sha256=9760d007363e3abba7c747489910f9f82d9fca53ba3bd3282e396fa3c97a3314
mkdir -p "$1/bin" "$1/licenses"
out=$(cd "$1" && pwd)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
source=bubblewrap-$version.tar.xz
# Debian drops a version once no release has it.
curl -fsSL -o "$source" "http://deb.debian.org/debian/pool/main/b/bubblewrap/bubblewrap_$version.orig.tar.xz" ||
    curl -fsSL -o "$source" "https://github.com/containers/bubblewrap/releases/download/v$version/$source"
echo "$sha256  $source" | sha256sum --check --quiet
tar -xf "$source" --strip-components=1

echo "#define PACKAGE_STRING \"bubblewrap $version\"" >config.h
gcc -O2 -s -static-pie -fstack-protector-strong -D_FORTIFY_SOURCE=2 -D_GNU_SOURCE ./*.c -lcap -o "$out/bin/tidecell-bwrap"

cp "$source" "$out/licenses/"
cp COPYING "$out/licenses/COPYING-bubblewrap"
cp /usr/share/doc/libcap2/copyright "$out/licenses/COPYING-libcap"
cp /usr/share/doc/libc6/copyright "$out/licenses/COPYING-glibc"
