"""Finds a model's files, downloading them if need be, and loads it. No code of the model's own is ever run."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local.models import Entailment, Model, YesNo

# The libraries are imported late, so that this package can be imported without them.

_SMALL_FILES = ["*.json", "*.model", "*.txt"]
# By name, because the classes belong to those libraries.
_TEMPORARY_ERRORS = {"LocalEntryNotFoundError", "TransportError", "ConnectionError", "TimeoutError", "MemoryError"}
_BFLOAT16_CPU_FLAGS = {"avx512_bf16", "amx_bf16"}


def load(name: str, on_download: Callable[[], None]) -> Model:
    try:
        folder = Path(name).expanduser()
        if folder.is_dir():
            return _read(folder)
        from huggingface_hub import snapshot_download

        # The cache comes first, so that a judge that has run once needs no network. It may hold half a download.
        with suppress(OSError, ValueError):
            cached = snapshot_download(name, local_files_only=True, allow_patterns=["config.json"])
            return _read(Path(cached))
        return _read(_download(name, on_download))
    except Exception as error:  # The libraries raise errors of a dozen unrelated types.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        status = 503 if _is_temporary(error) else 404
        raise ModelError(status, f"cannot load the model {name}: {cause}") from error


def _download(name: str, on_download: Callable[[], None]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    # A wrong name fails here, before a download is announced.
    hf_hub_download(name, "config.json")
    on_download()
    # Many repositories hold the same weights in several formats.
    folder = Path(snapshot_download(name, allow_patterns=[*_SMALL_FILES, "model*.safetensors"]))
    if not any(folder.glob("*.safetensors")):
        snapshot_download(name, allow_patterns=["pytorch_model*.bin"])
    return folder


def _is_temporary(error: BaseException) -> bool:
    """Whether the network, the hub or a lack of memory is to blame, and not the model."""
    if status := _http_status(error):
        return status in (408, 429) or status >= 500
    return any(kind.__name__ in _TEMPORARY_ERRORS for kind in type(error).__mro__)


def _http_status(error: BaseException) -> int | None:
    """The hub's answer, if the error or one of its causes holds it."""
    cause: BaseException | None = error
    while cause:
        response = getattr(cause, "response", None)
        status: int | None = getattr(response, "status_code", None)
        if status:
            return status
        cause = cause.__cause__
    return None


def _read(folder: Path) -> Model:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    if not is_classifier and not config.is_encoder_decoder:
        raise TypeError("it is neither an NLI classifier nor a seq2seq model")

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    kind = transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModelForSeq2SeqLM
    dtype = "bfloat16" if _has_bfloat16() else "float32"
    network = kind.from_pretrained(folder, dtype=dtype, trust_remote_code=False)
    return Entailment(tokenizer, network) if is_classifier else YesNo(tokenizer, network)


def _has_bfloat16() -> bool:
    # Emulated, it is several times slower than float32.
    try:
        cpu_flags = Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return False
    return bool(_BFLOAT16_CPU_FLAGS.intersection(cpu_flags))
