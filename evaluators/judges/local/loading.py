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


# Is told how many bytes have come, and how many there are.
OnProgress = Callable[[int, int], None]


def load(name: str, on_progress: OnProgress, *, quantised: bool) -> Model:
    """Only a model that was measured with 8-bit weights should be `quantised`: some lose much by it."""
    try:
        folder = Path(name).expanduser()
        if folder.is_dir():
            return _read(folder, quantised)
        from huggingface_hub import snapshot_download

        # The cache comes first, so that a judge that has run once needs no network. It may hold half a download.
        with suppress(OSError, ValueError):
            cached = snapshot_download(name, local_files_only=True, allow_patterns=["config.json"])
            return _read(Path(cached), quantised)
        return _read(_download(name, on_progress), quantised)
    except Exception as error:  # The libraries raise errors of a dozen unrelated types.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        status = 503 if _is_temporary(error) else 404
        raise ModelError(status, f"cannot load the model {name}: {cause}") from error


def _download(name: str, on_progress: OnProgress) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    # A wrong name fails here, before a download is announced.
    hf_hub_download(name, "config.json")
    on_progress(0, 0)
    bar = _reporting_bar(on_progress)
    # Many repositories hold the same weights in several formats.
    folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*"))
    snapshot_download(name, allow_patterns=["model*.safetensors"], tqdm_class=bar)
    if not any(folder.glob("*.safetensors")):
        snapshot_download(name, allow_patterns=["pytorch_model*.bin"], tqdm_class=bar)
    return folder


def _reporting_bar(on_progress: OnProgress) -> type:
    """The hub's client tells its progress only to a progress bar."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def display(self, *arguments: object, **options: object) -> None:
            if self.unit == "B" and self.total:
                on_progress(int(self.n), int(self.total))

    return Bar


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


def _read(folder: Path, quantised: bool) -> Model:
    import transformers

    from tallygate.evaluators.judges.local.quantised import float_type, quantise

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    if not is_classifier and not config.is_encoder_decoder:
        raise TypeError("it is neither an NLI classifier nor a seq2seq model")

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    kind = transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModelForSeq2SeqLM
    if quantised:
        network = kind.from_pretrained(folder, dtype="auto", trust_remote_code=False)
        quantise(network.requires_grad_(False), folder / "model.safetensors")
    else:
        network = kind.from_pretrained(folder, dtype=float_type(), trust_remote_code=False)
    return Entailment(tokenizer, network) if is_classifier else YesNo(tokenizer, network)
