"""Divides a prompt into the pieces that can be dropped without breaking it."""

from dataclasses import dataclass, field

from tallygate.proxy.dialects.prompt import Prompt

_INSTRUCTIONS = ("system", "developer")


@dataclass(eq=False)
class Step:
    """Items of the request's list that stay or go together: a user message, an answer, or calls with their results."""

    positions: list[int] = field(default_factory=list)
    tokens: int = 0
    results: int = 0
    has_users_words: bool = False
    answers_earlier_call: bool = False
    """It opens with the result of a call that cannot be dropped, such as one that the server holds."""

    @property
    def is_request(self) -> bool:
        return self.has_users_words and not self.results


@dataclass
class Exchange:
    """What the user asked, in one message or several, and all that followed until the user's next."""

    requests: list[Step] = field(default_factory=list)
    work: list[Step] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return self.requests + self.work

    @property
    def results(self) -> int:
        return sum(step.results for step in self.work)


def exchanges_of(prompt: Prompt, tokens_by_turn: list[int]) -> list[Exchange]:
    """System and developer messages are in none of them."""
    exchanges: list[Exchange] = []
    for step in _steps(prompt, tokens_by_turn):
        if not exchanges or (step.is_request and exchanges[-1].work):
            exchanges.append(Exchange())
        (exchanges[-1].requests if step.is_request else exchanges[-1].work).append(step)
    return exchanges


def _steps(prompt: Prompt, tokens_by_turn: list[int]) -> list[Step]:
    last_result_of = _last_results(prompt)
    steps: list[Step] = []
    open_until = -1
    is_complete = True
    for position, item in _items(prompt, tokens_by_turn).items():
        may_part_here = position > open_until and not item.results and (is_complete or item.is_request)
        if may_part_here or not steps:
            steps.append(Step(answers_earlier_call=item.results > 0))
        step = steps[-1]
        step.positions.append(position)
        step.tokens += item.tokens
        step.results += item.results
        step.has_users_words |= item.has_users_words
        open_until = max(open_until, last_result_of.get(position, -1))
        # Whatever leads up to a call, such as reasoning, stays with it.
        is_complete = item.has_users_words or item.results > 0
    return steps


def _items(prompt: Prompt, tokens_by_turn: list[int]) -> dict[int, Step]:
    """Each item as a step of its own, by position. Those that we cannot read have no turn, and weigh nothing."""
    items = {position: Step() for position in range(prompt.starts_at, prompt.length)}
    for turn, tokens in zip(prompt.turns, tokens_by_turn, strict=True):
        if turn.position not in items:
            continue
        if turn.message.role in _INSTRUCTIONS:
            del items[turn.position]
            continue
        item = items[turn.position]
        item.tokens += tokens
        item.results += turn.message.role == "tool"
        item.has_users_words |= turn.message.role == "user"
    for link in prompt.unread_links:
        if link.position in items:
            items[link.position].results += link.is_result
    return items


def _last_results(prompt: Prompt) -> dict[int, int]:
    """By the position of a call. A result answers the nearest call before it with its id, since ids can repeat."""
    called_at: dict[str, int] = {}
    last_result_of = {}
    for position, call_id, is_result in prompt.links():
        if not is_result:
            called_at[call_id] = position
        elif call_id in called_at:
            last_result_of[called_at[call_id]] = position
    return last_result_of
