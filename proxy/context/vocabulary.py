"""tiktoken's vocabularies. They are downloaded ahead of need, and loaded when a count first needs them.

A loaded one takes as much memory as all the rest of the proxy, and most calls need no count.
"""

from __future__ import annotations

import errno
import hashlib
import logging
import math
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

DEFAULT = "o200k_base"
_ADDRESS = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_SHA256 = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
}
# tiktoken names a cached file by the SHA-1 of its address.
CACHE_FILES = {
    name: hashlib.sha1(_ADDRESS.format(name).encode(), usedforsecurity=False).hexdigest() for name in _SHA256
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
    return Path(_chosen_folder() or Path(tempfile.gettempdir(), "data-gym-cache"), CACHE_FILES[vocabulary])


def _chosen_folder() -> str | None:
    return os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))


def is_on_disk(vocabulary: str) -> bool:
    """Whether tiktoken can load it without the network. It takes no damaged file."""
    if _chosen_folder() == "":  # this turns its cache off
        return False
    try:
        with cache_path(vocabulary).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == _SHA256[vocabulary]
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):  # too many files are open, which says nothing of this one
            raise
        return False


class Tokenizer:
    def __init__(self, encoding: Encoding | None, is_models_own: bool = False) -> None:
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
        self._loaded: dict[str, Encoding] = {}
        self._on_disk: dict[str, bool] = {}
        """What the last look found. No count waits for a vocabulary that was not there."""
        self._fetchers: dict[str, threading.Thread] = {}
        self._loading = threading.Lock()

    @property
    def is_ready(self) -> bool:
        """Whether a count would have a vocabulary."""
        known = list(self._on_disk.items())
        return bool(self._loaded) or any(was_there and cache_path(name).exists() for name, was_there in known)

    def allow_downloads(self, may_download: bool) -> None:
        was_allowed, self._may_download = self._may_download, may_download
        if may_download and not was_allowed:
            for vocabulary in [name for name, was_there in list(self._on_disk.items()) if not was_there]:
                self._fetch_later(vocabulary)

    def prepare(self, models: Iterable[str], *, load: bool = False, wait_seconds: float = 0) -> None:
        """Starts to download what these models need and the disk lacks. With `load`, it loads the rest now."""
        for vocabulary in {DEFAULT, *filter(None, map(vocabulary_of, models))} - self._loaded.keys():
            if self._look_for(vocabulary) and load:
                self._encoding(vocabulary)
        for thread in list(self._fetchers.values()):
            thread.join(wait_seconds)

    def must_load_for(self, model: str | None) -> bool:
        """If so, `tokenizer` is too slow for the event loop."""
        for vocabulary in (vocabulary_of(model or "") or DEFAULT, DEFAULT):
            if vocabulary in self._loaded:
                return False
            if self._on_disk.get(vocabulary, True):
                return True
        return False

    def tokenizer(self, model: str | None) -> Tokenizer:
        """It may wait for the disk, but never for the network."""
        own = vocabulary_of(model or "")
        if own and (encoding := self._encoding(own)):
            return Tokenizer(encoding, is_models_own=True)
        return Tokenizer(self._encoding(DEFAULT))

    def _encoding(self, vocabulary: str) -> Encoding | None:
        if vocabulary not in self._loaded and self._on_disk.get(vocabulary, True):
            # After a failure here, the next count tries again.
            with self._loading, _warning_of_failure(vocabulary):
                # Another look, because tiktoken would download a file that has gone since the last.
                if vocabulary not in self._loaded and self._look_for(vocabulary):
                    self._load(vocabulary)
        return self._loaded.get(vocabulary)

    def _load(self, vocabulary: str) -> None:
        import tiktoken  # most proxies never count

        self._loaded[vocabulary] = tiktoken.get_encoding(vocabulary)

    def _look_for(self, vocabulary: str) -> bool:
        is_there = is_on_disk(vocabulary)
        is_news = self._on_disk.get(vocabulary) != is_there
        self._on_disk[vocabulary] = is_there
        if is_news and not is_there:
            self._fetch_later(vocabulary)
        return is_there

    def _fetch_later(self, vocabulary: str) -> None:
        if not self._may_download:
            _warn(vocabulary, "the cache has no whole copy")
            return
        # A daemon, because tiktoken's download has no timeout.
        fetcher = threading.Thread(target=self._fetch, args=[vocabulary], daemon=True)
        fetcher.start()
        self._fetchers[vocabulary] = fetcher

    def _fetch(self, vocabulary: str) -> None:
        with _warning_of_failure(vocabulary):
            # Not `get_encoding`, which would hold the lock that loading any other vocabulary needs.
            from tiktoken.load import read_file_cached

            read_file_cached(_ADDRESS.format(vocabulary), _SHA256[vocabulary])
            if is_on_disk(vocabulary):
                self._on_disk[vocabulary] = True
            else:  # the cache is off or read-only, so only memory can keep it
                self._load(vocabulary)


@contextmanager
def _warning_of_failure(vocabulary: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        _warn(vocabulary, type(error).__name__)


@cache  # so that it is said once
def _warn(vocabulary: str, cause: str) -> None:
    path = cache_path(vocabulary)
    log.warning("no %s vocabulary (%s): estimating token counts roughly; put it at %s", vocabulary, cause, path)
