"""Chooses what to drop from a prompt that is too long: the oldest first, and never the task."""

from collections.abc import Iterator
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
    positions: set[int] = set()
    tokens = 0
    for steps in _in_order_of_dropping(exchanges, room):
        positions.update(position for step in steps for position in step.positions)
        tokens += sum(step.tokens for step in steps)
        if size.total - tokens <= room:
            return Trim(positions, tokens)
    return None


def _in_order_of_dropping(exchanges: list[Exchange], room: int) -> Iterator[list[Step]]:
    """After each of these, what is left is a conversation that a provider accepts."""
    loops = _tool_loops(exchanges)
    first_asked = next((place for place, exchange in enumerate(exchanges) if exchange.requests), 0)
    # An agent's task is what it was first asked. In a chat with no tool loop, that is only the oldest question.
    opening = exchanges[first_asked].requests if loops else []
    needed = {id(step) for step in _needed(exchanges, loops)}
    if first_asked in loops:
        needed |= {id(step) for step in opening}
    # One that was answered with no loop may or may not be the task, so it goes only if nothing else will do.
    opening = [step for step in opening if id(step) not in needed]
    spared = needed | {id(step) for step in opening}
    earlier_tasks = _earlier_tasks([exchanges[place] for place in sorted(loops)], spared, room)
    spared |= {id(step) for task in earlier_tasks for step in task}
    for place, exchange in enumerate(exchanges):
        for piece in _pieces(exchange, is_loop=place in loops):
            if steps := [step for step in piece if id(step) not in spared]:
                yield steps
    yield from reversed(earlier_tasks)
    if opening:
        yield opening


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


def _earlier_tasks(loops: list[Exchange], needed: set[int], room: int) -> list[list[Step]]:
    """Newest first. After a bare "Go on", one of these says what the work is."""
    tasks = []
    allowance = room * _SHARE_FOR_EARLIER_TASKS
    for loop in reversed(loops):
        task = [step for step in loop.requests if id(step) not in needed]
        tokens = sum(step.tokens for step in task)
        if task and tokens <= allowance:
            tasks.append(task)
            allowance -= tokens
    return tasks


def _pieces(exchange: Exchange, *, is_loop: bool) -> list[list[Step]]:
    """A tool loop goes call by call, and its request last. Any other question goes together with its answer."""
    if is_loop:
        return [*([step] for step in exchange.work[:-1]), exchange.work[-1:] + exchange.requests]
    return [*([step] for step in exchange.requests[:-1]), exchange.requests[-1:] + exchange.work]
