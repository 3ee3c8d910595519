#!/usr/bin/env bash
# Fuzzes the parsers that Tidecell has of its own. It needs Linux, and Debian's libclang-rt-19-dev for libFuzzer.
#
#   tests/fuzz/run.sh [SECONDS [grants|streams|logs|patches]...]
#
# An input that fails lands in tests/fuzz/inputs/TARGET, where `cargo test` runs it from then on.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-60}
targets=("${@:2}")
((${#targets[@]})) || targets=(grants streams logs patches)
runtime=/usr/lib/llvm-19/lib/clang/19/lib/linux/libclang_rt.fuzzer_no_main-$(uname -m).a
work=${CARGO_TARGET_DIR:-target}/fuzz
mkdir -p "$work"
work=$(cd "$work" && pwd)

# Only the workspace's own crates are instrumented, so the others need not be built again.
cat >"$work/rustc" <<WRAPPER
#!/bin/sh
case " \$* " in
    *" --test "*) exec "\$@" --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \\
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \\
        -Cllvm-args=-sanitizer-coverage-trace-compares -Clink-arg=$runtime -Clink-arg=-lstdc++ ;;
    *) exec "\$@" ;;
esac
WRAPPER
chmod +x "$work/rustc"

status=0
for target in "${targets[@]}"; do
    case $target in
        grants) package=tidecell-core ;;
        streams) package=tidecell-provider ;;
        logs) package=tidecell-runtime ;;
        *) package=files ;;
    esac
    mkdir -p "$work/$target"
    cat tests/fuzz/inputs/"$target"/seed* | grep -aoE '"[A-Za-z_.]{2,40}"|\*\*\* [A-Za-z ]+:?' | sort -u |
        sed 's/"/\\"/g; s/.*/"&"/' >"$work/$target.dict" || echo '":"' >"$work/$target.dict"
    printf '"%s"\n' 18446744073709551615 4294967295 -1 1e308 null '[]' '{}' >>"$work/$target.dict"
    FUZZ_ARGUMENTS=$(printf '%s\n' "-max_total_time=$seconds" -timeout=10 -verbosity=0 -print_final_stats=1 \
        "-dict=$work/$target.dict" "-artifact_prefix=$PWD/tests/fuzz/inputs/$target/" "$work/$target") \
        RUSTC_WORKSPACE_WRAPPER=$work/rustc cargo test --quiet --package "$package" --lib -- --nocapture "fuzz_$target" || status=1
done
exit $status
