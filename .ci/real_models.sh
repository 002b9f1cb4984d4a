# Sourced by .ci/run. Prepares llama.cpp and a small chat model, unless LLAMA_SERVER and LLAMA_MODEL name your own.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tallygate-ci
mkdir -p "$cache"

if [ -z "${LLAMA_SERVER:-}" ]; then
    export LLAMA_SERVER=$cache/llama/bin/llama-server
    [ -x "$LLAMA_SERVER" ] || micromamba create -y -q -p "$cache/llama" -c conda-forge 'llama.cpp=9222=cpu*'
fi

if [ -z "${LLAMA_MODEL:-}" ]; then
    export LLAMA_MODEL=$cache/smollm2-q8.gguf
    if [ ! -f "$LLAMA_MODEL" ]; then
        .venv/bin/pip install -q huggingface_hub gguf
        weights=$(.venv/bin/python -c 'from huggingface_hub import snapshot_download as get
print(get("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))')
        # The converter is kept with the outside test data.
        .venv/bin/python ../shared/tools/smollm_to_gguf.py "$weights" "$cache/f16.gguf"
        "$(dirname "$LLAMA_SERVER")/llama-quantize" "$cache/f16.gguf" "$cache/partial.gguf" Q8_0 >/dev/null 2>&1
        mv "$cache/partial.gguf" "$LLAMA_MODEL"
        rm "$cache/f16.gguf"
    fi
fi

# The local judge. This version of torch has a build for the CPU alone.
.venv/bin/pip install -q 'torch==2.13.0'
.venv/bin/pip install -q -e '.[local]'
