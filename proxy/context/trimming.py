"""Chooses what to drop from a prompt that is too long: the oldest first, and never the task."""

from collections.abc import Iterable
from typing import NamedTuple

from tallygate.proxy.context.conversation import Exchange, Step, exchanges_of
from tallygate.proxy.context.prompt_size import PromptSize
from tallygate.proxy.dialects.prompt import Prompt

# Of the room, what the requests behind earlier tool loops may take ahead of newer tool calls.
_SHARE_FOR_EARLIER_TASKS = 0.25


class Trim(NamedTuple):
    positions: set[int]
    tokens: int


def plan_trim(prompt: Prompt, size: PromptSize, room: int) -> Trim | None:
    """The least that must go. None if what must stay does not fit."""
    exchanges = exchanges_of(prompt, size.turns)
    if not exchanges:
        return None
    loops = _tool_loops(exchanges)
    untouchable = size.total - _tokens([step for exchange in exchanges for step in exchange.steps])
    spared = _spared(exchanges, loops, room - untouchable)
    positions: set[int] = set()
    tokens = 0
    for place, exchange in enumerate(exchanges):
        for piece in _pieces(exchange, is_loop=place in loops):
            steps = [step for step in piece if step not in spared]
            positions.update(position for step in steps for position in step.positions)
            tokens += _tokens(steps)
            if positions and size.total - tokens <= room:
                return Trim(positions, tokens)
    return None


def _spared(exchanges: list[Exchange], loops: set[int], room: int) -> set[Step]:
    """What must stay, and then the earlier requests that are worth more than old tool calls, as far as they fit."""
    spared = set(_needed(exchanges, loops))
    if not loops:  # a plain chat has no task: its first request is only its oldest question
        return spared
    first_asked = next((place for place, exchange in enumerate(exchanges) if exchange.requests), 0)
    opening = set(exchanges[first_asked].requests)
    # An agent's task is what it was first asked. If that was answered with no loop, it may have been something else.
    if first_asked in loops or _tokens(spared | opening) <= room:
        spared |= opening
    # After a bare "Go on", one of the requests that began the earlier loops says what the work is.
    allowance = min(room * _SHARE_FOR_EARLIER_TASKS, room - _tokens(spared))
    for place in sorted(loops, reverse=True):
        task = set(exchanges[place].requests) - spared
        if _tokens(task) <= allowance:
            spared |= task
            allowance -= _tokens(task)
    return spared


def _tool_loops(exchanges: list[Exchange]) -> set[int]:
    """The places of the exchanges with several tool calls, or with one whose work is still going on."""
    loops = {place for place, exchange in enumerate(exchanges) if exchange.results > 1}
    newest = len(exchanges) - 1
    if exchanges[newest].results:
        loops.add(newest)
    # The first request has had a tool's result and no answer yet, so the user's next words carry it on.
    if newest == 1 and exchanges[0].work[-1].results:
        loops.add(0)
    return loops


def _needed(exchanges: list[Exchange], loops: set[int]) -> list[Step]:
    steps = [step for exchange in exchanges for step in exchange.steps]
    newest_requests = exchanges[-1].requests
    return [
        steps[-1],  # what the model is to go on from
        *(newest_requests if len(exchanges) - 1 in loops else newest_requests[-1:]),
        *[step for step in steps if step.has_users_words][-1:],
        *[step for step in steps if step.answers_earlier_call],
    ]


def _tokens(steps: Iterable[Step]) -> int:
    return sum(step.tokens for step in steps)


def _pieces(exchange: Exchange, *, is_loop: bool) -> list[list[Step]]:
    """A tool loop goes call by call, and its request last. Any other question goes together with its answer."""
    if is_loop:
        return [*([step] for step in exchange.work[:-1]), exchange.work[-1:] + exchange.requests]
    return [*([step] for step in exchange.requests[:-1]), exchange.requests[-1:] + exchange.work]
