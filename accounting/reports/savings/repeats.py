"""Plays the calls through a cache that misses nothing, to find how much of each prompt had just been sent."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tallygate.accounting.prices.cache_rules import KEPT_SECONDS, cache_rules
from tallygate.accounting.reports.savings.reading import Seen
from tallygate.accounting.shape import Shape

# Where the exact prefix is less than this share of all that repeats, something changes too early in the prompt.
_MOSTLY = 0.8


@dataclass(slots=True)
class Repeat:
    """Counts are tokens from the start of the prompt."""

    shared: float = 0
    """What a cache could serve, once anything that changes near the start has been moved."""
    changes_at: float | None = None
    """Where that thing is, if there is one."""
    needed_later: float = 0
    """What a later call shares with this one, which was the first to send it."""
    served_later: float = 0
    """What the provider's cache did serve to such a call."""
    is_in_conversation: bool = False
    """It carries on from the whole of another call's prompt, or another does from its own."""


class _Sender(NamedTuple):
    """The call that put a piece in the cache."""

    repeat: Repeat
    answered: float
    last_piece: Hashable


class _Cache:
    def __init__(self) -> None:
        self._senders: dict[Hashable, _Sender] = {}
        self._last_used: dict[Hashable, float] = {}

    def send(self, keys: Sequence[Hashable], call: Seen, repeat: Repeat) -> list[_Sender | None]:
        """Puts the pieces in, and returns the sender of each one that was there to be used."""
        now, last_used, senders = call.started, self._last_used, self._senders
        expired = now - KEPT_SECONDS
        new = [key for key in keys if last_used.get(key, 0) < expired]
        senders.update(dict.fromkeys(new, _Sender(repeat, call.answered, keys[-1])))
        last_used.update(dict.fromkeys(keys, now))
        # A provider has a prefix only once its reply has begun, so calls that overlap all pay for it.
        return [sender if sender.answered < now else None for sender in map(senders.__getitem__, keys)]


@dataclass
class _Pieces:
    """A prompt's pieces, in order."""

    sizes: list[int] = field(default_factory=list)
    """A mark's is that of all since the opening."""
    names: list[Hashable] = field(default_factory=list)
    """Each is the same wherever the piece stands."""
    prefixes: list[Hashable] = field(default_factory=list)
    """Each is the same only if all before the piece is too."""
    message_starts: set[int] = field(default_factory=set)
    opening_length: int = 0


class _Match(NamedTuple):
    size: float = 0
    sender: _Sender | None = None
    is_senders_end: bool = False


def find_repeats(calls: Sequence[Seen]) -> dict[Seen, Repeat]:
    """The calls must be in the order of their starts."""
    caches: dict[tuple[str | None, str], _Cache] = defaultdict(_Cache)
    repeats = {}
    for call in calls:
        repeats[call] = repeat = Repeat()
        if call.shape.opening or call.shape.marks:
            _play(call, repeat, caches[call.stored.upstream, call.model])
    return repeats


def _play(call: Seen, repeat: Repeat, cache: _Cache) -> None:
    pieces = _pieces_of(call.shape)
    exact = _longest_match(pieces, pieces.prefixes, cache.send(pieces.prefixes, call, repeat))
    loose = _longest_match(pieces, pieces.names, cache.send(pieces.names, call, repeat))
    if exact.sender:
        exact.sender.repeat.served_later = max(exact.sender.repeat.served_later, call.read)
    has_changed = exact.size < _MOSTLY * loose.size
    size, sender, is_senders_end = loose if has_changed else exact
    per_byte = call.shape.tokens_per_byte(call.prompt)
    if sender is None or size * per_byte < cache_rules(call.model).fewest_tokens:
        return
    repeat.shared = min(call.prompt, size * per_byte)
    repeat.changes_at = exact.size * per_byte if has_changed else None
    sender.repeat.needed_later = max(sender.repeat.needed_later, repeat.shared)
    if is_senders_end and call.shape.marks and size < sum(call.shape.sizes):
        sender.repeat.is_in_conversation = repeat.is_in_conversation = True


def _pieces_of(shape: Shape) -> _Pieces:
    pieces = _Pieces()
    for message in shape.opening:
        pieces.message_starts.add(len(pieces.names))
        pieces.names += message
        pieces.sizes += [size for size, _ in message]
    whole_opening = 0
    for name in pieces.names:
        whole_opening = hash((whole_opening, name))
        pieces.prefixes.append(whole_opening)
    last_of_opening = tuple(pieces.names[-1:])
    if shape.toolset is not None and pieces.names:
        pieces.names[0] = ("tools in any order", shape.toolset)
    pieces.opening_length = len(pieces.names)
    for mark in shape.marks:
        # A mark's hash covers all that follows the opening, so it does not depend on the marks before it.
        pieces.names.append((last_of_opening, mark))
        pieces.prefixes.append(hash((whole_opening, mark)))
        pieces.sizes.append(mark[0])
    return pieces


def _longest_match(pieces: _Pieces, keys: Sequence[Hashable], senders: Sequence[_Sender | None]) -> _Match:
    """Up to the last piece at which more has matched than not."""
    matched = missed = longest = 0.0
    last = None
    for place, sender in enumerate(senders[: pieces.opening_length]):
        size = pieces.sizes[place]
        if sender:
            matched += size
            if matched > missed:
                longest, last = matched, place
        elif place not in pieces.message_starts and senders[place - 1]:
            matched += size / 2  # the prompts part somewhere inside this piece
            longest = matched if last == place - 1 else longest
        else:
            missed += size
    for place in range(pieces.opening_length, len(senders)):
        if senders[place] and matched + pieces.sizes[place] > missed:
            longest, last = matched + pieces.sizes[place], place
    if last is None:
        return _Match()
    sender = senders[last]
    return _Match(longest, sender, is_senders_end=sender is not None and sender.last_piece == keys[last])
