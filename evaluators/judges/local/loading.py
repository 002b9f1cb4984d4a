"""Finds a model's files, downloading them if need be, and loads it. No code of the model's own is ever run."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local.models import Entailment, Model, YesNo

# The libraries are imported late, so that this package can be imported without them.

_SMALL_FILES = ["*.json", "*.model", "*.txt"]


def load(name: str, on_download: Callable[[], None]) -> Model:
    try:
        folder = Path(name).expanduser()
        if folder.is_dir():
            return _read(folder)
        from huggingface_hub import snapshot_download

        # The cache comes first, so that a judge that has run once needs no network. It may hold half a download.
        with suppress(OSError, ValueError):
            return _read(Path(snapshot_download(name, local_files_only=True, allow_patterns=["config.json"])))
        return _read(_download(name, on_download))
    except Exception as error:  # The libraries raise errors of a dozen unrelated types.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(503 if _may_pass(error) else 404, f"cannot load the model {name}: {cause}") from error


def _download(name: str, on_download: Callable[[], None]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    hf_hub_download(name, "config.json")
    on_download()
    # Many repositories hold the same weights in several formats.
    folder = Path(snapshot_download(name, allow_patterns=[*_SMALL_FILES, "model*.safetensors"]))
    if not any(folder.glob("*.safetensors")):
        snapshot_download(name, allow_patterns=["pytorch_model*.bin"])
    return folder


def _may_pass(error: BaseException) -> bool:
    """Whether the network, the hub or a lack of memory is to blame, and not the model."""
    cause: BaseException | None = error
    while cause:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            return bool(status in (408, 429) or status >= 500)
        cause = cause.__cause__
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & {"LocalEntryNotFoundError", "TransportError", "ConnectionError", "TimeoutError", "MemoryError"})


def _read(folder: Path) -> Model:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    if not is_classifier and not config.is_encoder_decoder:
        raise TypeError("it is neither an NLI classifier nor a seq2seq model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    kind = transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModelForSeq2SeqLM
    network = kind.from_pretrained(folder, dtype="bfloat16" if _has_bfloat16() else "float32", trust_remote_code=False)
    return Entailment(tokenizer, network) if is_classifier else YesNo(tokenizer, network)


def _has_bfloat16() -> bool:
    # Emulated, it is several times slower than float32.
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    return False
