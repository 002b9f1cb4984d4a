"""Decides whether an agent is going round in circles."""

from collections.abc import Sequence

Step = tuple[int, int]
"""The hashes of a tool call with its arguments, and of its result."""
Round = Sequence[Step]
"""The steps that one reply asked for."""

REPEATS = 3
# Enough for a cycle of eight rounds to come by a third time.
ROUNDS_REMEMBERED = 17
# Stands for a tool call, and is no call's hash.
_LISTENING = -1


def round_of(asked: Sequence[int], got: Sequence[int], heard: int | None) -> Round:
    """The user's words count as the result of a poll. So a chat that answers through a tool is no loop."""
    steps = list(zip(asked, got, strict=True))
    return steps if heard is None else [*steps, (_LISTENING, heard)]


def is_loop(rounds: Sequence[Round]) -> bool:
    """Whether the newest round takes a step for the third time, and no polling has shown a change meanwhile.

    A cycle needs no rule of its own, as its third lap begins with such a step.
    """
    if len(rounds) < REPEATS:
        return False
    for step in rounds[-1]:
        places = [place for place, steps in enumerate(rounds) if step in steps]
        if step[0] != _LISTENING and len(places) >= REPEATS and not _shows_change(rounds, since=places[-REPEATS]):
            return True
    return False


def _shows_change(rounds: Sequence[Round], since: int) -> bool:
    """Whether one of the latest calls polls for something that changes. To wait between two looks at it is no loop."""
    results: dict[int, list[int]] = {}
    for steps in rounds:
        for call, result in steps:
            results.setdefault(call, []).append(result)
    polled = [results[call] for steps in rounds[since:] for call, _ in steps]
    # A result that has stopped changing, or only flips back and forth, is no progress.
    return any(len(set(seen)) > 1 and seen.count(seen[-1]) < REPEATS for seen in polled)
