# shellcheck shell=bash
# Has QuickJS, SQLite and tree-sitter compiled with Debian's clang-19, llvm-19 and wasi-libc. Sourced before a build for wasm32-wasip2.
export RQUICKJS_SYS_NO_WASI_SDK=1 CC_wasm32_wasip2=clang-19 AR_wasm32_wasip2=llvm-ar-19
export CFLAGS_wasm32_wasip2="-nostdlibinc -isystem /usr/include/wasm32-wasi -O2 -mnontrapping-fptoint -DNDEBUG -ffile-prefix-map=${CARGO_TARGET_DIR:-$PWD/target}=target"
for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
    CFLAGS_wasm32_wasip2+=" -ffile-prefix-map=$registry=crates"
done
# Queries that are written for native SQLite expect its functions, and nothing reads its statistics.
CFLAGS_wasm32_wasip2+=" -DSQLITE_ENABLE_MATH_FUNCTIONS -DSQLITE_DEFAULT_MEMSTATUS=0"
# In KiB. A large sort is slower with less, and also with more.
CFLAGS_wasm32_wasip2+=" -DSQLITE_DEFAULT_CACHE_SIZE=-8000"
