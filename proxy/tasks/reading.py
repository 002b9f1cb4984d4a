"""Turns a request and its reply into the clues by which the ledger finds its task."""

from collections.abc import Sequence

from tallygate.accounting.clues import Clues, Link
from tallygate.accounting.tasks import loops
from tallygate.accounting.tasks.names import named_task
from tallygate.accounting.transcript import ToolCall
from tallygate.proxy.dialects.reply import Said
from tallygate.proxy.exchange import Request
from tallygate.proxy.tasks import hashes
from tallygate.proxy.tasks.history import MANY_ITEMS, Exchange, History
from tallygate.proxy.upstream.attempt import Attempt

# A shorter answer, such as "Done.", is given in many conversations, and names a call only with what led up to it.
_DISTINCT_CHARACTERS = 60
# With its question it needs fewer, and is then still found in a history that has lost its start.
_DISTINCT_WITH_QUESTION = 20
# OpenAI's and Anthropic's SDKs count their own retries here.
_RETRY_HEADER = "x-stainless-retry-count"
_LINES_TRIED = 12
_END_OF_TEXT = 400


def task_named_for(attempt: Attempt) -> str | None:
    """By its session, the caller's trace, or a conversation that the provider keeps, in that order."""
    request = attempt.request
    name = (
        request.attribution.session
        or _callers_trace(attempt)
        or request.dialect.conversation_of(request.body.json or {})
    )
    if not name:
        return None
    return named_task(name, request.caller.name if request.caller else None, request.attribution.user)


def _callers_trace(attempt: Attempt) -> str | None:
    """A span of ours has a trace whether or not the caller had one."""
    trace_id = attempt.trace.trace_id if attempt.trace else None
    return trace_id if trace_id and trace_id in attempt.request.incoming.headers.get("traceparent", "") else None


def has_clues(request: Request) -> bool:
    return request.incoming.kind == "app" and request.dialect.generates and request.body.json is not None


def clues_of_a_lone_question(request: Request, said: Said) -> Clues | None:
    """What `ClueReader` would give for the commonest call, with far less work. None for any other."""
    dialect = request.dialect
    if said.tool_calls or not said.text or dialect.stores_replies or _is_retry(request):
        return None
    question = dialect.lone_question(request.body.json or {})
    if question is None:
        return None
    sample = hashes.sample(question)
    offers = _by_text(_owner_of(request), said.text, hashes.of_context(sample, [sample]))
    return Clues((), offers, setting=_setting_of(request))


def _owner_of(request: Request) -> str:
    return f"{request.caller.name if request.caller else ''}\0{request.attribution.user or ''}"


def _setting_of(request: Request) -> int:
    return hashes.checksum(f"{request.body.prompt_hash}{request.tags}")


def _is_retry(request: Request) -> bool:
    return request.incoming.headers.get(_RETRY_HEADER, "0") != "0"


def _by_text(owner: str, text: str, context: int) -> Link:
    gist = hashes.gist(text)
    return Link(hashes.digest(owner, gist, "" if len(gist) >= _DISTINCT_CHARACTERS else str(context)), context)


class ClueReader:
    """For one request. Every hash has the key and the user in it, so that no link crosses from one to another."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._body = request.body.json or {}
        self._owner = _owner_of(request)
        self._history = History(request)
        if not self._history.reaches_far_enough:
            self._history = History(request, MANY_ITEMS)

    def clues(self, said: Said | None = None) -> Clues:
        """With no reply, only what the request itself shows."""
        request, exchanges = self._request, self._history.exchanges
        clues = Clues(self._follows(), setting=_setting_of(request))
        if clues.follows:
            clues.got = hashes.of_results(exchanges[-1].inputs)
        if clues.got:
            clues.heard = hashes.of_users_words(exchanges[-1].inputs)
        if said is None:
            return clues
        if said.text or said.tool_calls:
            clues.offers = self._offer(said.text, said.tool_calls)
        elif not self._history.prompt.inputs:
            clues.offers = self._unanswered()
        if said.tool_calls:
            clues.asked = hashes.of_calls(said.tool_calls)
        if alias := self._alias(said, comes_after_tools=bool(clues.got)):
            clues.alias = alias.reply
        return clues

    def shows_loop(self) -> bool:
        """In the request's own history. The ledger also follows the steps that a request no longer shows."""
        history = self._history
        if len(history.exchanges) < 3 or not history.repeats_a_step():
            return False
        if not history.is_whole:
            history = History(self._request, MANY_ITEMS)
        return loops.is_loop(history.rounds())

    def _follows(self) -> tuple[Link, ...]:
        dialect, history = self._request.dialect, self._history
        if held := dialect.reply_followed(self._body) or dialect.conversation_of(self._body):
            return (self._by_id(held),)
        if history.prompt.inputs:
            return self._line_ends()
        links = [self._by_id(call_id) for call_id in history.latest_call_ids() if hashes.looks_random(call_id)]
        if links:
            return tuple(links)
        # An answer at the very end is one that the app has begun, or one of the model's that is to go on.
        for back, exchange in enumerate(history.exchanges[:-3:-1]):
            if exchange.answer:
                links += self._links(exchange, back)
        if len(history.exchanges) > 1 and history.exchanges[-2].is_plain:
            links.append(self._without_steps(history.exchanges[-2].text))
        if not links and _is_retry(self._request):
            links.append(self._unanswered())
        return tuple(dict.fromkeys(links))

    def _offer(self, answer: str, tool_calls: Sequence[ToolCall]) -> Link:
        history = self._history
        if history.prompt.inputs:
            return self._text_up_to(f"{history.prompt.inputs[0]}"[-_END_OF_TEXT:] + answer)
        if tool_calls and hashes.looks_random(tool_calls[0].id):
            return self._by_id(tool_calls[0].id, history.context(0))
        answer, context = history.exchanges[-1].text + answer, history.context(0)
        # An opening exchange has no start to lose, and may come back as one of a prompt's worked examples.
        may_be_trimmed = len(history.exchanges) > 1 and not tool_calls
        with_question = self._with_question(answer, 0, context) if may_be_trimmed else None
        return with_question or self._by_content(answer, tool_calls, context)

    def _alias(self, said: Said, comes_after_tools: bool) -> Link | None:
        dialect = self._request.dialect
        if said.handle:
            return self._by_id(said.handle)
        # A WebSocket remembers its own replies, even those that are not to be stored.
        is_kept = self._body.get("store") is not False or self._request.incoming.route.is_socket
        if dialect.stores_replies and is_kept:
            name = dialect.conversation_of(self._body) or said.response_id
            return self._by_id(name) if name else None
        if dialect.clients_drop_tool_ids and said.tool_calls and hashes.looks_random(said.tool_calls[0].id):
            return self._by_content("", said.tool_calls, self._history.context(0))
        # Some apps write each of several tool calls as a turn of its own, so that the last one ends the history.
        if len(said.tool_calls) > 1 and hashes.looks_random(said.tool_calls[-1].id):
            return self._by_id(said.tool_calls[-1].id)
        if comes_after_tools and said.text and not said.tool_calls:
            return self._without_steps(said.text)
        return None

    def _links(self, exchange: Exchange, back: int) -> list[Link]:
        """To the call that gave the answer of this exchange, which is so far back from the last."""
        tool_calls, context = exchange.tool_calls, self._history.context(back)
        by_content = self._by_content(exchange.text, tool_calls, context)
        if tool_calls:
            # An id that looks random may be the framework's own, where the provider gave none.
            is_random = hashes.looks_random(tool_calls[0].id)
            return [self._by_id(tool_calls[0].id, context), by_content] if is_random else [by_content]
        with_question = self._with_question(exchange.text, back, context)
        if with_question is None:
            return [by_content]
        may_be_the_opening = exchange is self._history.exchanges[0]
        return [by_content, with_question] if may_be_the_opening else [with_question]

    def _with_question(self, answer: str, back: int, context: int) -> Link | None:
        """For an answer that is too short to name a call by itself."""
        gist = hashes.gist(answer)
        question = self._history.question(back) if len(gist) < _DISTINCT_CHARACTERS else ""
        if not question or len(question) + len(gist) < _DISTINCT_WITH_QUESTION:
            return None
        return Link(hashes.digest(self._owner, "exchange", question, gist), context)

    def _by_id(self, name: str, context: int = 0) -> Link:
        return Link(hashes.digest(self._owner, "id", name), context)

    def _by_content(self, text: str, tool_calls: Sequence[ToolCall], context: int) -> Link:
        if tool_calls:  # frameworks often drop the words beside them
            return Link(hashes.digest(self._owner, "tool", f"{context} {hashes.of_call(tool_calls[0])}"), context)
        return _by_text(self._owner, text, context)

    def _without_steps(self, answer: str) -> Link:
        """Some frameworks remember an agent's answer, and drop the tool calls that led to it."""
        return Link(hashes.digest(self._owner, "answer", self._history.opening, hashes.gist(answer)))

    def _unanswered(self) -> Link:
        """It joins a failed opening with the SDK's next try."""
        return Link(hashes.digest(self._owner, "unanswered", str(self._history.context(0))))

    def _line_ends(self) -> tuple[Link, ...]:
        """A plain prompt has no turns, so the reply that it carries on from may end at any of its last lines."""
        text = str(self._history.prompt.inputs[0])
        links: list[Link] = []
        end = len(text)
        while end > 0 and len(links) < _LINES_TRIED:
            links.append(self._text_up_to(text[max(0, end - _END_OF_TEXT) : end]))
            end = text.rfind("\n", 0, end)
        return tuple(dict.fromkeys(links))

    def _text_up_to(self, text: str) -> Link:
        """Half as many characters are left of any stretch that is not mostly white space."""
        return Link(hashes.digest(self._owner, "text", hashes.squeezed(text[-_END_OF_TEXT:])[-_END_OF_TEXT // 2 :]))
