#!/usr/bin/env bash
# Runs the benchmarks on $TIDECELL, or else on a release build of this checkout. See --help.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)

if [[ -z ${TIDECELL:-} && " $* " != *" --help "* && " $* " != *" -h "* ]]; then
    target=${CARGO_TARGET_DIR:-$root/target}
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target"
    export TIDECELL=$target/release/tidecell
fi
exec python3 -B "$root/tests/bench/main.py" "$@"
