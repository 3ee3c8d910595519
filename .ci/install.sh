# shellcheck shell=bash
# Installs the checks' tools, and puts them on PATH. Sourced by .ci/run.

. .ci/apt.sh
apt_install bubblewrap curl git git-lfs jq make maven nats-server openssh-client openssl perl ripgrep apache2-utils \
    docker-registry python3-venv python3-pytest libcap-dev xz-utils minisign golang-github-masterminds-semver-dev \
    clang-19 lld-19 llvm-19 wasi-libc libclang-rt-19-dev-wasm32

rustup target add wasm32-wasip1 wasm32-wasip2
cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1 || rustup component add clippy rustfmt

tools=$TIDECELL_TOOLS/ci
export PATH=$PATH:/usr/sbin:$tools/venv/bin:$tools/conda/bin:$tools/gradle/bin:$tools/bin
mkdir -p "$tools"
if [[ ! -x $tools/venv/bin/pre-commit ]]; then
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install -q 'componentize-py==0.25.*' mypy ruff uv pre-commit
fi
if [[ ! -x $tools/conda/bin/actionlint ]]; then
    command -v micromamba >/dev/null || {
        echo "Go, Gradle, mise, oras, cargo-deny and actionlint come from conda-forge: install micromamba (https://mamba.readthedocs.io) and run this again" >&2
        exit 1
    }
    rm -rf "$tools/conda"
    micromamba create -q -y -p "$tools/conda" -c conda-forge 'go-nocgo=1.26' oras cargo-deny actionlint
fi
[[ -x $tools/oxlint/node_modules/.bin/oxlint ]] || npm install --silent --prefix "$tools/oxlint" oxlint@1.100.0
# Apart from the others, as it comes with a Java of its own.
[[ -x $tools/gradle/bin/gradle ]] || micromamba create -q -y -p "$tools/gradle" -c conda-forge gradle
[[ -x $tools/mise/bin/mise ]] || micromamba create -q -y -p "$tools/mise" -c conda-forge mise
PATH=$PATH:$tools/mise/bin
# The machine may have an older Go.
PATH=$tools/conda/bin:$PATH
