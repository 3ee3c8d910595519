#!/bin/sh
# Installs llama.cpp and SmolLM2-135M if need be, and runs Tidecell against them on all three APIs.
# Options go to pytest. LLAMA_SERVER names a llama-server to use instead of conda-forge's.
set -eu

peers=$(cd "$(dirname "$0")" && pwd)
. "$peers/common.sh"
need_binary
need_venv

if [ -z "${LLAMA_SERVER:-}" ]; then
    export LLAMA_SERVER="$tools/llama/bin/llama-server"
    [ -x "$LLAMA_SERVER" ] || conda_forge "$tools/llama" 'llama.cpp=*=cpu*'
fi

export LLAMA_MODEL="$tools/smol.gguf"
if [ ! -f "$LLAMA_MODEL" ]; then
    "$venv/bin/pip" install --quiet gguf==0.19.0 huggingface_hub numpy
    "$venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$tools/smol" \
        config.json model.safetensors tokenizer.json tokenizer_config.json
    "$venv/bin/python" "$peers/llama/to_gguf.py" "$tools/smol" "$LLAMA_MODEL.part"
    mv "$LLAMA_MODEL.part" "$LLAMA_MODEL"
fi

pytest --verbose --capture=no "$peers/test_llama.py" "$@"
