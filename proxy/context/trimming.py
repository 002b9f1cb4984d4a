"""Chooses the oldest turns to drop from a prompt that is too long."""

from typing import NamedTuple

from tallygate.proxy.context.prompt_size import PromptSize
from tallygate.proxy.dialects.prompt import Prompt

_ALWAYS_KEPT = ("system", "developer")


class Trim(NamedTuple):
    positions: set[int]
    tokens: int


def plan_trim(prompt: Prompt, size: PromptSize, room: int) -> Trim | None:
    """The least that must go. The cut is at a user message, and no tool call is parted from its result."""
    turns = [(turn.position, turn.message, tokens) for turn, tokens in zip(prompt.turns, size.turns, strict=True)]
    kept = {position for position, message, _ in turns if message.role in _ALWAYS_KEPT}
    has_results = {position for position, message, _ in turns if message.role == "tool"}
    answered_at = {message.tool_call_id: position for position, message, _ in turns if message.role == "tool"}
    dropped = 0
    last_open_result = -1
    for position, message, tokens in turns:
        if position is None or position in kept:
            continue
        may_cut_here = message.role == "user" and position not in has_results and position > last_open_result
        if may_cut_here and dropped and size.total - dropped <= room:
            return Trim(set(range(position)) - kept, dropped)
        dropped += tokens
        for call in message.tool_calls:
            last_open_result = max(last_open_result, answered_at.get(call.id) or -1)
    return None
