"""tiktoken's vocabularies. They load at start or in the background, never while a request waits."""

import logging
import math
import os
import re
import tempfile
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import tiktoken

DEFAULT = "o200k_base"
# tiktoken names a cached file by the SHA-1 of its address.
CACHE_FILES = {
    "o200k_base": "fb374d419588a4632f3f557e76b4b70aebbca790",
    "cl100k_base": "9b5ad71b2ce5302211f9c61530b329a4922fc6a4",
}
_MODELS = {
    "o200k_base": re.compile(r"(chatgpt-4o|gpt-4o|gpt-4\.[15]|gpt-5|o[134](-|$))"),
    "cl100k_base": re.compile(r"(gpt-4(-|$)|gpt-3\.?5|text-embedding-(3|ada-002)|davinci-002|babbage-002)"),
}
# Slices bound the time that one piece can take, and a million spaces in one piece crash tiktoken.
_SLICE = 20_000
_CUT = re.compile(r"(?<=\S) (?=\w)")
log = logging.getLogger(__name__)


@lru_cache(maxsize=1024)
def vocabulary_of(model: str) -> str | None:
    """The model's own vocabulary, if it is one of tiktoken's."""
    name = model.lower().removeprefix("ft:").removeprefix("openai/")
    return next((vocabulary for vocabulary, pattern in _MODELS.items() if pattern.match(name)), None)


def cache_path(vocabulary: str) -> Path:
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), CACHE_FILES[vocabulary])


class Tokenizer:
    def __init__(self, encoding: tiktoken.Encoding | None, is_models_own: bool = False) -> None:
        self._encoding = encoding
        self.has_vocabulary = encoding is not None
        self.is_models_own = is_models_own

    def count(self, text: str, stop_after: float = math.inf) -> int:
        """A count above `stop_after` may be that of only the text's start."""
        if len(text) <= _SLICE:
            return self._count(text)
        total = start = 0
        while start < len(text) and total <= stop_after:
            # No token spans the start of a word, so cutting there changes no count.
            cut = _CUT.search(text, start + _SLICE, start + _SLICE + 200)
            end = cut.start() if cut else start + _SLICE
            total += self._count(text[start:end])
            start = end
        return total

    def _count(self, text: str) -> int:
        if self._encoding is None:
            return (len(text.encode(errors="replace")) + 3) // 4
        return len(self._encoding.encode(text, disallowed_special=()))


class WordCounter(Tokenizer):
    """A floor that needs no vocabulary: each word is at least one token."""

    def _count(self, text: str) -> int:
        return len(text.split())


class Vocabularies:
    def __init__(self, may_download: bool) -> None:
        self._may_download = may_download
        self._loaded: dict[str, tiktoken.Encoding] = {}
        self._asked_for: set[str] = set()
        self._loaders: list[threading.Thread] = []

    @property
    def is_ready(self) -> bool:
        return bool(self._loaded)

    def allow_downloads(self, may_download: bool) -> None:
        if may_download and not self._may_download:
            self._asked_for = set(self._loaded)
        self._may_download = may_download

    def preload(self, models: Iterable[str], wait_seconds: float = 0) -> None:
        """Loads now what is on disk, and starts to download the rest."""
        for vocabulary in {DEFAULT, *filter(None, map(vocabulary_of, models))}:
            if cache_path(vocabulary).exists():
                self._asked_for.add(vocabulary)
                self._load(vocabulary)
            else:
                self._load_later(vocabulary)
        for thread in self._loaders:
            thread.join(wait_seconds)

    def tokenizer(self, model: str | None) -> Tokenizer:
        own = vocabulary_of(model) if model else None
        if own in self._loaded:
            return Tokenizer(self._loaded[own], is_models_own=True)
        self._load_later(own or DEFAULT)
        return Tokenizer(self._loaded.get(DEFAULT))

    def _load_later(self, vocabulary: str) -> None:
        if vocabulary in self._asked_for:
            return
        self._asked_for.add(vocabulary)
        if self._may_download or cache_path(vocabulary).exists():
            # A daemon, because tiktoken's download has no timeout.
            self._loaders.append(threading.Thread(target=self._load, args=[vocabulary], daemon=True))
            self._loaders[-1].start()
        else:
            _warn(vocabulary, "it is not in the cache")

    def _load(self, vocabulary: str) -> None:
        try:
            self._loaded[vocabulary] = tiktoken.get_encoding(vocabulary)
        except (OSError, ValueError) as error:
            _warn(vocabulary, type(error).__name__)


def _warn(vocabulary: str, cause: str) -> None:
    path = cache_path(vocabulary)
    log.warning("no %s vocabulary (%s): estimating token counts roughly; put it at %s", vocabulary, cause, path)
