#!/usr/bin/env bash
# Packs $TIDECELL as a wheel and for npm, and tests what those install: the command, both libraries and the manual's
# examples. Options go to pytest. With TIDECELL_DIST, it tests the packages in that folder instead.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
peers=$here/../peers
. "$peers/common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
if [[ -z ${TIDECELL_DIST:-} ]]; then
    need_binary
    export TIDECELL_DIST=$scratch/dist
    "$root/packages/bubblewrap.sh" "$scratch/packed"
    strip -o "$scratch/packed/bin/tidecell" "$TIDECELL"
    "$root/packages/build.sh" "$TIDECELL_DIST" "$(rustc --print host-tuple)" "$scratch/packed"
fi

venv=$tools/packages/python
if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$here/requirements.txt"
    cp "$here/requirements.txt" "$venv/"
fi
"$venv/bin/pip" install --quiet --no-index --force-reinstall "$TIDECELL_DIST"/tidecell-*.whl
(cd "$root/packages/python" && "$venv/bin/mypy" --strict --cache-dir "$tools/mypy-cache" tidecell hatch_build.py)

# The library is tested on the machine's own Node. The AI SDK needs a later one.
export NODE_PROJECT=$tools/packages/node SYSTEM_NODE
SYSTEM_NODE=$(command -v node)
need_node
mkdir -p "$NODE_PROJECT"
cp "$here"/node/* "$NODE_PROJECT"
npm install --silent --no-audit --no-save --no-package-lock --prefix "$NODE_PROJECT" "$TIDECELL_DIST"/tidecell-*.tgz

PATH=$venv/bin:$PATH "$venv/bin/pytest" -q -p no:cacheprovider --rootdir "$here" "$here" "$@"
