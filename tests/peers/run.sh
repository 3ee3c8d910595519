#!/bin/sh
# Checks Tidecell against other people's software.
set -eu

usage='usage: tests/peers/run.sh [CHECK [PYTEST-OPTION]...]

With no check, runs lint and then quick.

  lint         ruff and mypy on tests/harbor and tests/peers
  quick        the next four
  harbor       the Harbor adapter, and ATIF exports against the validator of Harbor
  validator    requests of all three APIs against the validator of DeepSeek
  mcp          the official Python MCP client, on stdio and HTTP
  acp          the official Python client of the Agent Client Protocol
  conformance  the official MCP conformance suite, with Tidecell as server and as client
  servers      real MCP servers from npm and PyPI, as plugins
  index        every entry of the index, installed and called
  codex        the Codex CLI calls a plugin over MCP
  llama        all three APIs against llama.cpp and SmolLM2-135M

  TIDECELL        the binary (default: target/debug/tidecell)
  TIDECELL_TOOLS  where the counterparts are installed (default: ~/.cache/tidecell-tools)
  LLAMA_REPO      another size of SmolLM2 for llama (default: HuggingFaceTB/SmolLM2-135M-Instruct)'

peers=$(cd "$(dirname "$0")" && pwd)
. "$peers/common.sh"
harbor=$root/tests/harbor

lint() {
    "$venv/bin/ruff" check --no-cache "$harbor" "$peers"
    "$venv/bin/ruff" format --no-cache --check "$harbor" "$peers"
    "$venv/bin/mypy" --config-file "$peers/pyproject.toml" --cache-dir "$tools/mypy-cache" "$harbor" "$peers"
}

quick() {
    pytest "$harbor" "$peers/test_validator.py" "$peers/test_mcp.py" "$peers/test_acp.py" "$@"
}

# Installs PACKAGE@VERSION from npm, and puts its commands on the PATH.
need_npm_package() {
    need_node
    prefix=$tools/${1##*/}
    [ -d "$prefix/node_modules/.bin" ] || npm install --no-audit --no-fund --prefix "$prefix" "$1"
    PATH=$prefix/node_modules/.bin:$PATH
}

check=${1:-default}
[ $# -eq 0 ] || shift
case $check in
    lint) need_venv ;;
    default | quick | harbor | validator | mcp | acp | conformance | servers | index | codex) need_binary; need_venv ;;
    llama) exec "$peers/llama.sh" "$@" ;;
    -h | --help) echo "$usage"; exit ;;
    *) echo "$usage" >&2; exit 2 ;;
esac

case $check in
    default) lint; quick ;;
    lint) lint ;;
    quick) quick "$@" ;;
    harbor) pytest "$harbor" "$@" ;;
    validator | mcp | acp) pytest "$peers/test_$check.py" "$@" ;;
    conformance)
        need_npm_package @modelcontextprotocol/conformance@0.1.16
        "$venv/bin/pip" install --quiet 'componentize-py>=0.25,<0.26'
        PATH=$venv/bin:$PATH
        pytest --verbose "$peers/test_conformance.py" "$peers/test_client_conformance.py" "$@"
        ;;
    servers | index) need_node; pytest "$peers/test_$check.py" "$@" ;;
    codex)
        need_npm_package @openai/codex@0.177.3
        pytest "$peers/test_codex.py" "$@"
        ;;
esac
