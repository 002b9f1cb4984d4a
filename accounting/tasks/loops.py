"""Decides whether an agent is going round in circles."""

from collections.abc import Sequence

Step = tuple[int, int]
"""The hashes of a tool call with its arguments, and of its result."""
Round = Sequence[Step]
"""The steps that one reply asked for."""

REPEATS = 3
# Enough for a cycle of eight rounds to come by a third time.
ROUNDS_REMEMBERED = 17


def is_loop(rounds: Sequence[Round]) -> bool:
    """Whether the newest round takes a step for the third time, and no polling has shown a change meanwhile.

    A cycle needs no rule of its own, as its third lap begins with such a step.
    """
    if len(rounds) < REPEATS:
        return False
    for step in rounds[-1]:
        places = [place for place, steps in enumerate(rounds) if step in steps]
        if len(places) >= REPEATS and not _shows_change(rounds[places[-REPEATS] :]):
            return True
    return False


def _shows_change(rounds: Sequence[Round]) -> bool:
    """Whether a call that was made before has given a new result. An agent that waits between two looks is no loop."""
    results: dict[int, list[int]] = {}
    for steps in rounds:
        for call, result in steps:
            results.setdefault(call, []).append(result)
    # A result that only flips back and forth is a cycle.
    return any(len(seen) > 1 and seen[-1] not in seen[:-1] for seen in results.values())
