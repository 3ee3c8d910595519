#!/bin/sh
# Bundles plugin.ts or plugin.js, with its packages, into build/script. Exits 127 without the toolchain.
set -eu
PATH=$PWD/node_modules/.bin:$PATH

wanted() { cat package.json package-lock.json 2>/dev/null | cksum; }
if [ "$(wanted)" != "$(cat node_modules/.tidecell 2>/dev/null)" ]; then
    command -v npm >/dev/null || exit 127
    npm install --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error
    npm ls --omit=dev --all --parseable | tail -n +2 | while IFS= read -r package; do
        if [ -n "$(find "$package" -name binding.gyp -o -name '*.node' | head -n 1)" ]; then
            echo "error: ${package##*/node_modules/} has native code, which WebAssembly cannot load. Use a pure JavaScript package" >&2
            exit 1
        fi
    done
    mkdir -p node_modules
    wanted >node_modules/.tidecell
fi

entry=plugin.js
[ ! -f plugin.ts ] || entry=plugin.ts
# Tidecell has these modules of Node's. A package of the same name, if there is one, wins.
built_in='--external:node:* --external:fs'
for module in assert buffer crypto events module os path perf_hooks process querystring readline stream string_decoder timers tty url util zlib; do
    [ -d "node_modules/$module" ] || built_in="$built_in --external:$module"
done
set -f
# shellcheck disable=SC2086 # It is a list of words.
esbuild $entry --bundle --format=esm --platform=browser --target=es2023 $built_in \
    --sourcemap=inline --sources-content=false --log-level=warning >build/script
