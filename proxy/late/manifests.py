"""Sums up what a batch asks for: its models for a key's permissions, and its tokens for a hold under the caps."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.message import Message
from typing import Any

import msgspec

from tallygate.accounting.late_news import Manifest, Requests
from tallygate.accounting.storable import label
from tallygate.proxy import wire_json
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.batches import BatchApi, RequestLine
from tallygate.proxy.heavy_work import PIECE_BYTES
from tallygate.proxy.late.lines import LineSplitter

# Counting every token of a large batch would hold up its submission for a minute. The rest go by their bytes.
_COUNTED_BYTES = 1 << 20
_MOST_MODELS = 100
_FOR_A_BATCH = re.compile(rb'; name="?purpose"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\nbatch\r\n--')
_IS_THE_FILE = re.compile(rb'; (name="?file\b|filename)', re.IGNORECASE)


class IdDigest:
    """Of a set of `custom_id`s, whatever their order."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, custom_id: str) -> None:
        self._sum += int.from_bytes(hashlib.blake2b(custom_id.encode(errors="replace"), digest_size=12).digest())

    def __str__(self) -> str:
        return f"{self._sum:x}"


@dataclass
class _Group:
    requests: Requests
    all_bytes: int = 0
    counted_bytes: int = 0
    counted_tokens: int = 0

    def summed(self) -> Requests:
        self.requests.prompt_tokens = self.counted_tokens * self.all_bytes // max(1, self.counted_bytes)
        return self.requests


class ManifestBuilder:
    """Give it the input as lines that are parsed already, or as the pieces of a file."""

    def __init__(self, api: BatchApi, budget: ContextBudget, assumed_output: int, longest_line: int) -> None:
        self._api = api
        self._budget = budget
        self._assumed_output = assumed_output
        self._splitter = LineSplitter(longest_line)
        self._groups: dict[tuple[str | None, str], _Group] = {}
        self._models: set[str] = set()
        self._ids = IdDigest()
        self._unreadable = 0

    def add_parsed(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self._add(wire_json.as_object(line), _size_of(line))

    def feed(self, piece: bytes) -> None:
        for line in self._splitter.feed(piece):
            self._add(wire_json.parse_reply(line) or {}, len(line))

    def finish(self) -> Manifest:
        self.feed(b"\n")
        requests = [group.summed() for group in self._groups.values()]
        return Manifest(requests, sorted(self._models), self._unreadable + self._splitter.too_long, str(self._ids))

    def _add(self, line: wire_json.Json, size: int) -> None:
        request = self._api.read_request(line)
        if request is None or max(len(self._models), len(self._groups)) > _MOST_MODELS:
            self._unreadable += 1
            return
        self._ids.add(request.custom_id)
        self._models.update(label(model) or "" for model in request.dialect.models_named_in(request.body))
        group = self._group_of(request)
        group.requests.lines += 1
        group.requests.most_output += request.dialect.most_output(request.body, self._assumed_output)
        group.all_bytes += size
        if group.counted_bytes < _COUNTED_BYTES:
            prompt = request.dialect.read_prompt(request.body)
            group.counted_tokens += self._budget.measure(prompt, group.requests.model).total
            group.counted_bytes += size

    def _group_of(self, request: RequestLine) -> _Group:
        dialect, model = request.dialect, label(request.body.get("model"))
        if (model, request.path) not in self._groups:
            requests = Requests(model, dialect.name, f"POST {request.path}", dialect.prompt_field is not None)
            self._groups[model, request.path] = _Group(requests)
        return self._groups[model, request.path]


def is_for_a_batch(form: bytes) -> bool:
    return _FOR_A_BATCH.search(form) is not None


def pieces_of_file(form: bytes, content_type: str) -> Iterator[bytes]:
    """From a multipart upload. It is cut up in place, as a parser would copy all of it several times."""
    header = Message()
    header["Content-Type"] = content_type
    delimiter = b"--" + (header.get_boundary() or "").encode(errors="replace")
    part = form.find(delimiter)
    while part >= 0 and (end_of_head := form.find(b"\r\n\r\n", part)) >= 0:
        end = form.find(b"\r\n" + delimiter, end_of_head)
        if _IS_THE_FILE.search(form, part, end_of_head):
            stop = len(form) if end < 0 else end
            for start in range(end_of_head + 4, stop, PIECE_BYTES):
                yield form[start : min(start + PIECE_BYTES, stop)]
            yield b"\n"
        part = end if end < 0 else end + 2


def _size_of(line: Any) -> int:
    try:
        return len(msgspec.json.encode(line))
    except UnicodeEncodeError:  # a lone surrogate
        return len(wire_json.compact(line))
