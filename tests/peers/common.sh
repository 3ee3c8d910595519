# Sourced by the scripts in this folder and in tests/packages, after they set $peers to this folder.

root=$(cd "$peers/../.." && pwd)
tools=${TIDECELL_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tidecell-tools}
mkdir -p "$tools"
tools=$(cd "$tools" && pwd)
venv=$tools/python

export TIDECELL="${TIDECELL:-${CARGO_TARGET_DIR:-$root/target}/debug/tidecell}"
export PYTHONDONTWRITEBYTECODE=1
export HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True PIP_DISABLE_PIP_VERSION_CHECK=1

fail() {
    echo "error: $*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null 2>&1
}

# Installs a conda-forge package into a new folder.
conda_forge() {
    for installer in micromamba mamba conda; do
        if have $installer; then
            $installer create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2
            return
        fi
    done
    fail "cannot install $2 without micromamba. Install either of them"
}

# Prints the path of a Python 3.12 or later, which Harbor needs.
find_python() {
    for python in "${PYTHON:-python3}" python3.13 python3.12 python3.14 \
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python3 "$tools/cpython/bin/python3"; do
        "$python" -c 'import ensurepip, sys; assert sys.version_info >= (3, 12); print(sys.executable)' 2>/dev/null && return
    done
    conda_forge "$tools/cpython" 'python=3.13' && echo "$tools/cpython/bin/python3"
}

need_venv() {
    cmp -s "$peers/requirements.txt" "$venv/requirements.txt" && "$venv/bin/python" -c '' && return
    python=$(find_python)
    "$python" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$peers/requirements.txt"
    cp "$peers/requirements.txt" "$venv/"
}

# Puts a Node.js 22 or later on the PATH.
need_node() {
    if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
        [ -x "$tools/node22/bin/node" ] || conda_forge "$tools/node22" 'nodejs>=22'
        PATH=$tools/node22/bin:$PATH
    fi
}

need_binary() {
    [ -x "$TIDECELL" ] || fail "there is no binary at $TIDECELL. Run \`cargo build\`, or set TIDECELL"
}

pytest() {
    "$venv/bin/pytest" --config-file "$peers/pyproject.toml" --rootdir "$root/tests" "$@"
}
