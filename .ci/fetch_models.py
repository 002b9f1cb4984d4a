"""Fills Hugging Face's cache for the real-model tests, so that they need not wait for the network.

DeBERTa-v3-base, the smallest of the local judge's models, is left out: the judge's own download is to be tested too.
"""

from huggingface_hub import snapshot_download

MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "MoritzLaurer/deberta-v3-large-zeroshot-v2.0",
    "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
    "google/flan-t5-base",
)

if __name__ == "__main__":
    for model in MODELS:
        snapshot_download(
            model, allow_patterns=["*.json", "*.model", "*.txt", "model.safetensors"], ignore_patterns="*/*"
        )
