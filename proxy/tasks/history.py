"""The opening and the latest turns of a request's conversation. The middle of a long one is seldom read."""

from typing import NamedTuple

from tallygate.accounting.tasks.loops import ROUNDS_REMEMBERED, Round, round_of
from tallygate.accounting.transcript import ToolCall
from tallygate.proxy.dialects.prompt import Prompt, Turn
from tallygate.proxy.exchange import Request
from tallygate.proxy.tasks import hashes

FEW_ITEMS = 10
MANY_ITEMS = 160
# Enough to get past the system prompt.
_OPENING_ITEMS = 3
_INPUTS_IN_A_CONTEXT = 3
# A hand-off changes these, and the task goes on.
_INSTRUCTIONS = ("system", "developer")


class Exchange(NamedTuple):
    """What the model was given since it last spoke, and what it then said."""

    inputs: list[Turn]
    answer: list[Turn]

    @property
    def text(self) -> str:
        return "".join([turn.message.text for turn in self.answer])

    @property
    def is_plain(self) -> bool:
        """A question and its answer, with no tool in it."""
        return not self.tool_calls and all(turn.message.role != "tool" for turn in self.inputs)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.answer for call in turn.message.tool_calls]


class History:
    """The last exchange is the one that the request asks for. Its answer is empty, unless the app has begun it."""

    def __init__(self, request: Request, items: int = FEW_ITEMS) -> None:
        body, field = request.body.json or {}, request.dialect.prompt_field or ""
        listed = body.get(field)
        self.is_whole = True
        if type(listed) is list and len(listed) > items:
            self.is_whole = False
            self.prompt = request.dialect.read_items(body, listed[-items:])
            self.opening = _opening(request.dialect.read_items(body, listed[:_OPENING_ITEMS]))
        else:
            self.prompt = request.prompt
            self.opening = _opening(self.prompt)
        self.exchanges = _exchanges(self.prompt)
        if items == MANY_ITEMS and not self.reaches_far_enough:
            # One reply's tool calls and their results fill even these, and hide where that reply began.
            self.is_whole, self.prompt = True, request.prompt
            self.exchanges = _exchanges(self.prompt)

    @property
    def reaches_far_enough(self) -> bool:
        """Many parallel tool calls can fill the items that were read."""
        return self.is_whole or sum(len(exchange.inputs) for exchange in self.exchanges[:-1]) >= _INPUTS_IN_A_CONTEXT

    def context(self, exchanges_back: int) -> int:
        """Of what led up to an answer: the opening, and the last few inputs."""
        exchanges = self.exchanges[: len(self.exchanges) - exchanges_back]
        inputs = [turn for exchange in exchanges[-_INPUTS_IN_A_CONTEXT:] for turn in exchange.inputs]
        samples = [
            turn.message.tool_call_id + hashes.sample(turn.message.text) for turn in inputs[-_INPUTS_IN_A_CONTEXT:]
        ]
        return hashes.of_context(self.opening, samples)

    def question(self, exchanges_back: int) -> str:
        """What the user said last before an answer, if an answer follows the user's words."""
        inputs = self.exchanges[-1 - exchanges_back].inputs
        return hashes.sample(inputs[-1].message.text) if inputs and inputs[-1].message.role == "user" else ""

    def latest_call_ids(self) -> list[str]:
        """Of the results that end the request, where some tool calls give no turn, as a shell's do not."""
        results = [link for link in self.prompt.links() if link.is_result] if self.prompt.unread_links else []
        if not results or results[-1].position < self.prompt.length - 1:
            return []
        last_call = max((link.position for link in self.prompt.links() if not link.is_result), default=0)
        return [link.call_id for link in results if link.position > last_call]

    def repeats_a_step(self) -> bool:
        """A quick look, before any loop is searched for."""
        newest = [turn.message.text for turn in self.exchanges[-1].inputs if turn.message.role == "tool"]
        if not any(turn.message.text in newest for exchange in self.exchanges[:-1] for turn in exchange.inputs):
            return False
        earlier = {hashes.of_call(call) for exchange in self.exchanges[:-2] for call in exchange.tool_calls}
        return not earlier.isdisjoint(map(hashes.of_call, self.exchanges[-2].tool_calls))

    def rounds(self) -> list[Round]:
        """Since the model last answered with no tool."""
        rounds: list[Round] = []
        for place in range(len(self.exchanges) - 1, 0, -1):
            asked = hashes.of_calls(self.exchanges[place - 1].tool_calls)
            got = hashes.of_results(self.exchanges[place].inputs)
            if not asked or len(asked) != len(got) or len(rounds) == ROUNDS_REMEMBERED:
                break
            rounds.append(round_of(asked, got, hashes.of_users_words(self.exchanges[place].inputs)))
        return rounds[::-1]


def _opening(prompt: Prompt) -> str:
    for turn in prompt.turns:
        message, position = turn.message, turn.position
        if message.role == "user" and (position or 0) < _OPENING_ITEMS:
            return hashes.sample(message.text)
    return ""


def _exchanges(prompt: Prompt) -> list[Exchange]:
    exchanges = [Exchange([], [])]
    for turn in prompt.turns:
        if turn.message.role == "assistant":
            exchanges[-1].answer.append(turn)
        elif turn.message.role not in _INSTRUCTIONS:
            if exchanges[-1].answer:
                exchanges.append(Exchange([], []))
            exchanges[-1].inputs.append(turn)
    return exchanges
