#!/usr/bin/env bash
# Rebuilds the committed components, in plugins/dist and tests/guests/dist, whose sources have changed.
#
#   plugins/build.sh [NAME...]    also rebuilds those that are named
#   plugins/build.sh --check      builds nothing, and fails if one is stale
#
# Rust's output differs between machines and versions, so the sources are compared, not the bytes.
set -euo pipefail
cd "$(dirname "$0")/.."

builtin=(code files search shell web)
guests=(kinds probe)
# Each build of one of these adds megabytes to the repository, so a change of the SDK alone does not make them stale.
compressed=(ast documents jq openapi sqlite websearch)
sums=plugins/dist/SHA256SUMS

is_in() { [[ " ${*:2} " == *" $1 "* ]]; }

# One digest of a component's sources and of what was built from them.
fingerprint() {
    local paths
    if is_in "$1" "${guests[@]}"; then
        paths=("tests/guests/$1" "tests/guests/dist/$1.wasm")
    else
        paths=("plugins/$1" plugins/dist/"$1".*)
    fi
    ! grep -q '^common\.' "${paths[0]}/Cargo.toml" || paths+=(plugins/common)
    is_in "$1" "${compressed[@]}" || paths+=(wit plugins/sdk plugins/dist/sdk)
    [[ $1 != code ]] || paths+=(plugins/templates/js/tidecell.js)
    {
        find "${paths[@]}" -type f | LC_ALL=C sort | xargs sha256sum
        ! grep -q '^version.workspace' "${paths[0]}/Cargo.toml" || grep '^version = ' Cargo.toml
    } | sha256sum | sed "s/-$/$1/"
}

all=("${builtin[@]}" "${guests[@]}" "${compressed[@]}")
stale=()
for name in "${all[@]}"; do
    if is_in "$name" "$@" || ! grep -qxF "$(fingerprint "$name")" $sums; then
        stale+=("$name")
    fi
done
((${#stale[@]})) || exit 0
if [[ ${1:-} == --check ]]; then
    echo "stale: ${stale[*]}. Run plugins/build.sh and commit the result" >&2
    exit 1
fi

rustup target add wasm32-wasip2
. plugins/clang.sh
target=${CARGO_TARGET_DIR:-target}
flags="-Ctarget-feature=+simd128 --remap-path-prefix=$PWD=. --remap-path-prefix=$(rustc --print sysroot)=rust $(
    printf -- '--remap-path-prefix=%s=crates ' "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*
)"

# `plugin new` copies the SDK, and a published crate cannot hold a folder with a Cargo.toml.
mkdir -p plugins/dist/sdk
cp plugins/sdk/Cargo.toml plugins/dist/sdk/manifest.toml
cp plugins/sdk/src/*.rs plugins/dist/sdk/

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for name in "${stale[@]}"; do
    profile=$(is_in "$name" "${compressed[@]}" && echo tool || echo guest)
    # Cargo does not know which files QuickJS's crate embeds.
    [[ $name != code ]] || touch plugins/code/src/lib.rs
    c_flags=$CFLAGS_wasm32_wasip2
    [[ $name != sqlite ]] || c_flags+=" -include $PWD/plugins/sqlite/memcmp.h"
    CFLAGS_wasm32_wasip2=$c_flags RUSTFLAGS=$flags cargo build --profile "$profile" --target wasm32-wasip2 --package "$name"
    built=$target/wasm32-wasip2/$profile/$name.wasm
    if is_in "$name" "${compressed[@]}"; then
        gzip -9n <"$built" >"plugins/dist/$name.wasm.gz"
    elif is_in "$name" "${guests[@]}"; then
        cp "$built" tests/guests/dist/
    else
        # The manifest lets the host list its tools without compiling anything.
        [[ -e $scratch/tidecell ]] || { cargo build && cp "$target/debug/tidecell" "$scratch"; }
        TIDECELL_HOME=$scratch/home "$scratch/tidecell" plugin show --json "$built" >"$scratch/manifest"
        sed 's/"source":"[^"]*",//' "$scratch/manifest" >"plugins/dist/$name.json"
        cp "$built" plugins/dist/
    fi
done
for name in "${all[@]}"; do
    fingerprint "$name"
done >$sums
