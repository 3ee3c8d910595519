#!/usr/bin/env bash
# Installs Tidecell as users will, from the packaged crates and from Git, and tries each binary.
#
#   tests/ship.sh [--debug]
#
# The crates hold the working tree, and the Git install holds HEAD. Both are built outside the checkout
# by a compiler that has no wasm target. Dependencies in CARGO_TARGET_DIR (or target/) are reused.
set -euo pipefail

case $* in
    "") profile=release ;;
    --debug) profile=dev ;;
    *) echo "usage: tests/ship.sh [--debug]" >&2; exit 2 ;;
esac

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${CARGO_TARGET_DIR:=$root/target}"
CARGO_TARGET_DIR=$(cd "$CARGO_TARGET_DIR" && pwd)
export CARGO_TARGET_DIR
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "ship: $*" >&2
    exit 1
}

# A wrapper is no part of Cargo's fingerprints, as RUSTFLAGS or another sysroot would be, so it rebuilds nothing.
# Cargo passes it on to build scripts, and so to any Cargo that they run.
hide_wasm_targets() {
    export RUSTC_WRAPPER=$scratch/rustc-without-wasm
    cat >"$RUSTC_WRAPPER" <<'WRAPPER'
#!/bin/sh
case " $* " in
    *" --target wasm"* | *" --target=wasm"*) echo "error: installing Tidecell must need no wasm target" >&2; exit 1 ;;
esac
exec "$@"
WRAPPER
    chmod +x "$RUSTC_WRAPPER"
}

# install_as NAME SOURCE...
install_as() {
    cargo install --locked --profile "$profile" --root "$scratch/$1" "${@:2}"
}

# expect WHAT PATTERN FILE
expect() {
    grep -q -- "$2" "$3" || fail "$1; it printed: $(cat "$3")"
}

# Holds the server's input open until it has answered, as a client does.
list_mcp_tools() {
    echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"ship","version":"1"}}}'
    echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
    echo '{"jsonrpc":"2.0","id":2,"method":"tools/list"}'
    for _ in {1..300}; do
        grep -qs '"id":2' "$1" && break
        sleep 0.1
    done
}

try() (
    local prefix=$scratch/$1
    local out=$prefix/out
    mkdir "$prefix/home" "$prefix/work"
    cd "$prefix/work"
    cp "$root/tests/guests/dist/probe.wasm" .
    tidecell() {
        env -i HOME="$prefix/home" PATH="$PATH" timeout 300 "$prefix/bin/tidecell" "$@"
    }

    tidecell run --model script/tour --json </dev/null >"$out" || fail "$1: the tour failed; it printed: $(cat "$out")"
    expect "$1: the tour did not reach its end" 'That was the tour' "$out"
    expect "$1: the tour's command did not run" '"call.finished","call":"slow","status":"ok"' "$out"
    expect "$1: the tour's search failed" '"call.finished","call":"look","status":"ok"' "$out"

    tidecell plugin install probe.wasm --yes </dev/null >/dev/null || fail "$1: the plugin did not install"
    tidecell call probe_echo '{"text": "shipshape"}' </dev/null >"$out" || fail "$1: the call failed"
    expect "$1: the plugin did not echo" '^shipshape$' "$out"

    # shellcheck disable=SC2094 # the client watches what the server writes
    list_mcp_tools "$prefix/mcp" | tidecell mcp >"$prefix/mcp" || fail "$1: the MCP server failed"
    expect "$1: MCP does not list the plugin" '"name":"probe_echo"' "$prefix/mcp"
    echo "ship: the $1 install works"
)

hide_wasm_targets
cd "$root"
cargo package --locked --allow-dirty --no-verify
id=$(cargo pkgid --locked --package tidecell)
version=${id##*[#@]}
cd "$scratch"

# The parts are in no registry yet, so their unpacked crates stand in for one.
echo '[patch.crates-io]' >patches.toml
for manifest in "$root"/host/*/Cargo.toml; do
    part=tidecell-$(basename "$(dirname "$manifest")")
    tar -xzmf "$CARGO_TARGET_DIR/package/$part-$version.crate"
    echo "$part = { path = \"$scratch/$part-$version\" }" >>patches.toml
done
# Dated now, so that an earlier run's build is stale.
tar -xzmf "$CARGO_TARGET_DIR/package/tidecell-$version.crate"
cargo metadata --format-version 1 --config "$scratch/patches.toml" --manifest-path "tidecell-$version/Cargo.toml" >/dev/null

install_as crate --config "$scratch/patches.toml" --path "tidecell-$version"
try crate
# This wrapper is in the fingerprints of Tidecell's own crates. Without it, Cargo would install the checkout's last build.
export RUSTC_WORKSPACE_WRAPPER=$RUSTC_WRAPPER
install_as git --git "file://$root" --rev "$(git -C "$root" rev-parse HEAD)" tidecell
try git
