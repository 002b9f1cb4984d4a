"""Chooses, among the calls that gave a reply, the one that a request carries on from."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from tallygate.accounting import timestamps
from tallygate.accounting.call import start_of_id
from tallygate.accounting.clues import Link
from tallygate.accounting.tasks.link_store import Node

# An app may go on before a stream's last bytes have come, and two replicas' clocks differ a little.
_SLACK_MICROS = 2_000_000
_LATELY_MICROS = 60_000_000
# A reply that more requests quote has become a worked example in some prompt.
_MOST_FOLLOWERS = 32


class Fit(IntEnum):
    """A request stays with its parent until a call is booked that fits better."""

    NONE = 0
    REPLY_ONLY = 1
    """The history before the reply is another, but no other call gave that reply."""
    BRANCH = 2
    """Another request has carried on from the same place, as when an answer is asked for again."""
    OTHER_SETTING = 3
    PERFECT = 4


class Offers:
    """Calls by their replies."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_reply: dict[int | None, list[Node]] = {}
        for node in nodes:
            self._by_reply.setdefault(node.reply, []).append(node)
            if node.alias is not None:
                self._by_reply.setdefault(node.alias, []).append(node)

    def best_for(self, request_id: str, setting: int, follows: Sequence[Link]) -> tuple[Node | None, Fit]:
        best: tuple[Node | None, Fit] = None, Fit.NONE
        for link in follows:
            if alike := self._by_reply.get(link.reply):
                found = _best_among(alike, request_id, setting, link)
                if found[1] > best[1]:
                    best = found
        return best


def _best_among(alike: Sequence[Node], request_id: str, setting: int, link: Link) -> tuple[Node | None, Fit]:
    started = start_of_id(request_id)
    latest_end = timestamps.from_micros(started + _SLACK_MICROS)
    earlier = [node for node in alike if node.request_id < request_id and node.ended_at <= latest_end]
    followable = [node for node in earlier if node.followers < _MOST_FOLLOWERS]
    twins = [node for node in followable if node.context == link.context or node.alias == link.reply]
    if perfect := [node for node in twins if node.setting == setting and not node.is_taken]:
        return _likeliest(perfect, started), Fit.PERFECT
    if twins:
        likeliest = _likeliest([node for node in twins if not node.followers] or twins, started)
        return likeliest, Fit.BRANCH if likeliest.followers else Fit.OTHER_SETTING
    if followable and len(earlier) == 1 and not earlier[0].quotes_itself:
        return earlier[0], Fit.REPLY_ONLY
    return None, Fit.NONE


def _likeliest(twins: Sequence[Node], started: int) -> Node:
    """Nothing but time tells these apart. Runs that are under way go on in turn, and an old one has probably ended."""
    if len(twins) == 1:
        return twins[0]
    since, until = timestamps.from_micros(started - _LATELY_MICROS), timestamps.from_micros(started)
    if lately := [node for node in twins if since <= node.ended_at <= until]:
        return min(lately, key=lambda node: (node.followers, node.ended_at))
    return max(twins, key=lambda node: (-node.followers, node.ended_at))
