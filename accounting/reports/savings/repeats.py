"""Plays the calls through a cache that misses nothing, to find how much of each prompt had just been sent."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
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


@dataclass(slots=True)
class _Kept:
    """A piece in the cache."""

    sender: Repeat
    is_senders_end: bool
    usable_from: float
    last_used: float


@dataclass
class _Pieces:
    """A prompt's pieces, in order."""

    sizes: list[int] = field(default_factory=list)
    names: list[Hashable] = field(default_factory=list)
    """Each is the same wherever the piece stands."""
    prefixes: list[Hashable] = field(default_factory=list)
    """Each is the same only if all before the piece is too."""
    message_starts: set[int] = field(default_factory=set)
    opening_length: int = 0


class _Match(NamedTuple):
    size: float = 0
    last_piece: _Kept | None = None


_Cache = dict[Hashable, _Kept]


def find_repeats(calls: Sequence[Seen]) -> dict[Seen, Repeat]:
    """The calls must be in the order of their starts."""
    caches: dict[tuple[str | None, str], _Cache] = defaultdict(dict)
    repeats = {}
    for call in calls:
        repeats[call] = repeat = Repeat()
        if call.shape.opening or call.shape.marks:
            _play(call, repeat, caches[call.stored.upstream, call.model])
    return repeats


def _play(call: Seen, repeat: Repeat, cache: _Cache) -> None:
    pieces = _pieces_of(call.shape)
    exact = _longest_match(pieces, _send(pieces.prefixes, call, repeat, cache))
    loose = _longest_match(pieces, _send(pieces.names, call, repeat, cache))
    if exact.last_piece:
        sender = exact.last_piece.sender
        sender.served_later = max(sender.served_later, call.read)
    has_changed = exact.size < _MOSTLY * loose.size
    size, last_piece = loose if has_changed else exact
    per_byte = call.shape.tokens_per_byte(call.prompt)
    if last_piece is None or size * per_byte < cache_rules(call.model).fewest_tokens:
        return
    repeat.shared = min(call.prompt, size * per_byte)
    repeat.changes_at = exact.size * per_byte if has_changed else None
    sender = last_piece.sender
    sender.needed_later = max(sender.needed_later, repeat.shared)
    if last_piece.is_senders_end and call.shape.marks and size < sum(pieces.sizes):
        sender.is_in_conversation = repeat.is_in_conversation = True


def _pieces_of(shape: Shape) -> _Pieces:
    pieces = _Pieces()
    for message in shape.opening:
        pieces.message_starts.add(len(pieces.names))
        pieces.names += message
        pieces.sizes += [size for size, _ in message]
    pieces.prefixes += accumulate(pieces.names, lambda prefix, name: hash((prefix, name)), initial=0)
    whole_opening, last_of_opening = pieces.prefixes[-1], tuple(pieces.names[-1:])
    del pieces.prefixes[0]
    if shape.toolset is not None and pieces.names:
        pieces.names[0] = ("tools in any order", shape.toolset)
    pieces.opening_length = len(pieces.names)
    reached = 0
    for mark in shape.marks:
        # A mark's hash covers all that follows the opening, so it does not depend on the marks before it.
        pieces.message_starts.add(len(pieces.names))
        pieces.names.append((last_of_opening, mark))
        pieces.prefixes.append(hash((whole_opening, mark)))
        pieces.sizes.append(mark[0] - reached)
        reached = mark[0]
    return pieces


def _send(keys: Sequence[Hashable], call: Seen, repeat: Repeat, cache: _Cache) -> list[_Kept | None]:
    """Puts the pieces in the cache, and returns each one that was there to be used."""
    now = call.started
    found: list[_Kept | None] = []
    for key in keys:
        kept = cache.get(key)
        if kept is None or kept.last_used < now - KEPT_SECONDS:
            # A provider has a prefix only once its reply has begun, so calls that overlap all pay for it.
            cache[key] = _Kept(repeat, key is keys[-1], call.answered, now)
            found.append(None)
        else:
            kept.last_used = now
            found.append(kept if kept.usable_from < now else None)
    return found


def _longest_match(pieces: _Pieces, found: Sequence[_Kept | None]) -> _Match:
    """As far as more has matched than not."""
    matched = missed = 0.0
    longest, last_piece = 0.0, None
    before = None
    for place, (size, kept) in enumerate(zip(pieces.sizes, found, strict=True)):
        if kept and place >= pieces.opening_length:  # a mark vouches for all since the opening
            matched += size + _missed_marks(pieces, found, place)
        elif kept:
            matched += size
        elif before and place not in pieces.message_starts:
            matched += size / 2  # the prompts part somewhere inside this piece
            longest = matched if before is last_piece else longest
        elif place < pieces.opening_length:
            missed += size
        if kept and matched > missed:
            longest, last_piece = matched, kept
        before = kept
    return _Match(longest, last_piece)


def _missed_marks(pieces: _Pieces, found: Sequence[_Kept | None], place: int) -> int:
    """The size of the marks just before this one that no earlier call happened to have."""
    first = place
    while first > pieces.opening_length and found[first - 1] is None:
        first -= 1
    return sum(pieces.sizes[first:place])
