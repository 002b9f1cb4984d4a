# Sourced by .ci/run. Prepares llama.cpp and a small chat model, unless LLAMA_SERVER and LLAMA_MODEL name your own.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tallygate-ci
mkdir -p "$cache"

# The local judge. This version of torch has a build for the CPU alone.
.venv/bin/pip install -q --no-compile 'torch==2.13.0' gguf -e '.[local]' &
local_judge=$!

if [ -z "${LLAMA_SERVER:-}" ]; then
    export LLAMA_SERVER=$cache/llama/bin/llama-server
    [ -x "$LLAMA_SERVER" ] || micromamba create -y -q -p "$cache/llama" -c conda-forge 'llama.cpp=9222=cpu*'
fi
wait $local_judge

if [ -z "${LLAMA_MODEL:-}" ]; then
    export LLAMA_MODEL=$cache/smollm2-q8.gguf
    if [ ! -f "$LLAMA_MODEL" ]; then
        .venv/bin/python .ci/make_gguf.py "$cache/partial.gguf"
        mv "$cache/partial.gguf" "$LLAMA_MODEL"
    fi
fi
