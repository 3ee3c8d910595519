#!/usr/bin/env bash
# Packs binaries as a wheel and as npm packages, into OUT.
#
#   packages/build.sh OUT [TARGET FOLDER]
#
# FOLDER holds bin and licenses, as bubblewrap.sh makes them, and bin/tidecell.
# With OUT alone, it packs only npm's main package. That depends on just those platforms whose packages are in OUT, so
# that installing them asks no registry.
set -euo pipefail
[[ $# == 1 || $# == 3 ]] || { echo "usage: packages/build.sh OUT [TARGET FOLDER]" >&2; exit 2; }
packages=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
out=$(cd "$1" && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$packages/../Cargo.toml")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export npm_config_loglevel=error npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

npm_pack() {
    # The registry refuses a package from a workflow unless it names that workflow's repository.
    [[ -z ${GITHUB_REPOSITORY:-} ]] || npm pkg set "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
    npm pack --pack-destination "$out" >/dev/null
}

pack_wheel() {
    cp -R "$packages/python" "$scratch/python"
    cd "$scratch/python"
    cp -R "$folder/." "$packages/README.md" .
    cp "$packages"/../LICENSE-* .
    mv licenses/COPYING-* .
    python3 -m venv "$scratch/venv"
    TIDECELL_VERSION=$version TIDECELL_PLATFORM=$platform TIDECELL_LICENSE=$license \
        "$scratch/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$out" .
}

pack_npm_binaries() {
    cp -R "$folder" "$scratch/binaries"
    cd "$scratch/binaries"
    cp "$packages"/../LICENSE-* .
    cat >package.json <<END
{
  "name": "@tidecell/$os-$cpu",
  "version": "$version",
  "description": "The binaries of the package tidecell, for $os on $cpu",
  "license": "$license",
  "os": ["$os"],
  "cpu": ["$cpu"],
  "preferUnplugged": true
}
END
    npm_pack
}

pack_npm_main() {
    mkdir "$scratch/node"
    cd "$scratch/node"
    cp -R "$packages"/node/{package.json,tsconfig.json,src} "$packages/README.md" "$packages"/../LICENSE-* .
    npm install --ignore-scripts >/dev/null
    node_modules/.bin/tsc
    npm pkg delete devDependencies
    npm pkg set version="$version"
    for system in {linux,darwin}-{x64,arm64}; do
        if [[ -f $out/tidecell-$system-$version.tgz ]]; then
            npm pkg set "optionalDependencies.@tidecell/$system=$version"
        fi
    done
    npm_pack
}

if [[ $# == 3 ]]; then
    folder=$(cd "$3" && pwd)
    arch=${2%%-*}
    case $arch in
    x86_64) cpu=x64 ;;
    aarch64) cpu=arm64 ;;
    *) echo "there is no package for $arch. Use x86_64 or aarch64" >&2 && exit 2 ;;
    esac
    license="Apache-2.0 OR MIT"
    case $2 in
    # It is static, and so runs with any C library.
    *-linux-musl) os=linux platform=manylinux_2_17_$arch.musllinux_1_1_$arch ;;
    *-linux-gnu) os=linux platform=linux_$arch ;;
    *-darwin) os=darwin platform=macosx_11_0_${arch/aarch64/arm64} ;;
    *) echo "there is no package for $2. Use a target of Linux or macOS" >&2 && exit 2 ;;
    esac
    [[ $os != linux ]] || license="($license) AND LGPL-2.1-or-later AND BSD-3-Clause"
    pack_wheel
    pack_npm_binaries
fi
pack_npm_main
