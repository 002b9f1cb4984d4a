"""A month of calls of every kind through a real proxy, to providers that keep their own bills.

To cover a new kind of call, add it to `KINDS`. If it has a new provider, add that to `PROVIDERS`.
"""

import random
from collections.abc import Callable
from copy import deepcopy
from datetime import date, timedelta
from typing import NamedTuple

from tallygate.accounting.ledger import rollups
from tests.support import native_replies, replies
from tests.support.billing import ADMIN_KEY, Account, AnthropicAccount, OpenAIAccount, Used
from tests.support.process import eventually

DAYS = [date(2026, 6, 1) + timedelta(n) for n in range(30)]
PERIOD = ("--since", "2026-06-01", "--until", "2026-07-01")
GPT, MINI, EMBEDDER = "gpt-4o-2024-08-06", "gpt-4o-mini-2024-07-18", "text-embedding-3-small"
SONNET, FLASH, LLAMA = "claude-sonnet-4-5-20250929", "gemini-2.5-flash", "llama3"
# The providers' list prices. The proxy takes its own from the bundled table, which has none for Ollama.
PROVIDERS = {
    "openai": (
        OpenAIAccount,
        {
            GPT: {"input": "2.5", "cache_read": "1.25", "output": "10"},
            MINI: {"input": "0.15", "cache_read": "0.075", "output": "0.6"},
            EMBEDDER: {"input": "0.02"},
        },
    ),
    "anthropic": (
        AnthropicAccount,
        {SONNET: {"input": "3", "cache_read": "0.3", "cache_write": "3.75", "output": "15"}},
    ),
    "google": (Account, {FLASH: {"input": "0.3", "cache_read": "0.03", "output": "2.5"}}),
    "local": (Account, {LLAMA: {"input": "0.1", "output": "0.4"}}),
}
_CALLS_A_DAY = 5


class Turn:
    """What one kind of call has to work with, on one day."""

    def __init__(self, month, provider, model, day):
        self._month, self._provider, self.day = month, provider, day
        self.model, self.proxy = model, month.proxy
        self.account = month.accounts[provider]
        self.headers = {"x-tallygate-tags": f"day={day}"}
        self.base = f"/to/{provider}"
        self.messages = [{"role": "user", "content": f"Question {month.random.random()}"}]

    def bill(self, is_batch=False):
        """The provider counts some tokens, of each kind that it has a rate for, and charges for them."""
        rates = self.account.rates[self.model]
        used = Used(**{kind: self._month.random.randrange(100, 9000) for kind in rates})
        self.account.charge(self.day, self.model, used, is_batch)
        return used

    def send(self, method, path, *script, rows=1, **content):
        """The provider answers with `script`, and the books gain so many rows."""
        self._month.server.script = list(script)
        self._month.rows += rows
        reply = self.proxy.http.request(method, self.base + path, headers=self.headers, **content)
        assert self._month.server.script == [], reply.text
        return reply

    def ask(self, path, *script, rows=1, **fields):
        return self.send(
            "POST", path, *script, rows=rows, json={"model": self.model, "messages": self.messages} | fields
        )


def chat_usage(used):
    details = {"prompt_tokens_details": {"cached_tokens": used.cache_read}}
    return {"prompt_tokens": used.input + used.cache_read, "completion_tokens": used.output, **details}


def _response_usage(used):
    details = {"input_tokens_details": {"cached_tokens": used.cache_read}}
    return {"input_tokens": used.input + used.cache_read, "output_tokens": used.output, **details}


def _message_usage(used):
    cache = {"cache_read_input_tokens": used.cache_read, "cache_creation_input_tokens": used.cache_write}
    return {"input_tokens": used.input, "output_tokens": used.output, **cache}


def _chat(turn, **fields):
    return turn.ask("/v1/chat/completions", replies.chat(usage=chat_usage(turn.bill()), model=turn.model), **fields)


def _chat_by_alias(turn):
    _chat(turn, model="gpt-4o")


def _chat_stream(turn):
    turn.ask("/v1/chat/completions", replies.chat_stream(usage=chat_usage(turn.bill()), model=turn.model), stream=True)


def _response_stream(turn):
    reply = replies.response_stream(usage=_response_usage(turn.bill()), model=turn.model)
    turn.send("POST", "/v1/responses", reply, json={"model": turn.model, "input": turn.messages, "stream": True})


def _embedding(turn):
    tokens = turn.bill().input
    reply = {"model": turn.model, "data": [], "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
    turn.send("POST", "/v1/embeddings", replies.whole(reply), json={"model": turn.model, "input": str(turn.messages)})


def _message(turn):
    turn.ask("/v1/messages", replies.whole(replies.message_body(usage=_message_usage(turn.bill()), model=turn.model)))


def _message_stream(turn):
    turn.ask("/v1/messages", replies.message_stream(_message_usage(turn.bill()), turn.model), stream=True)


def _gemini_body(turn):
    used = turn.bill()
    thoughts = used.output // 3
    usage = {
        "promptTokenCount": used.input + used.cache_read,
        "cachedContentTokenCount": used.cache_read,
        "candidatesTokenCount": used.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": sum(used),
    }
    return native_replies.gemini_body(usage=usage, model=turn.model)


def _ask_gemini(turn, method, reply):
    request = {"contents": [native_replies.said(str(turn.messages))]}
    turn.send("POST", f"/v1beta/models/{turn.model}:{method}", reply, json=request)


def _gemini(turn):
    _ask_gemini(turn, "generateContent", replies.whole(_gemini_body(turn)))


def _gemini_stream(turn):
    _ask_gemini(turn, "streamGenerateContent?alt=sse", replies.stream(replies.event(_gemini_body(turn))))


def _ollama_stream(turn):
    used = turn.bill()
    ending = native_replies.ollama_body(usage={"prompt_eval_count": used.input, "eval_count": used.output})
    turn.ask("/api/chat", native_replies.lines(native_replies.ollama_body(done_reason=None), ending))


def _retried(turn):
    answer = replies.chat(usage=chat_usage(turn.bill()), model=turn.model)
    assert turn.ask("/v1/chat/completions", replies.error(503), answer, rows=2).headers["x-tallygate-attempts"] == "2"


def _cache_hit(turn):
    _chat(turn)
    assert turn.ask("/v1/chat/completions").headers["x-tallygate-cache"] == "hit"


def _refused_by_the_provider(turn):
    assert turn.ask("/v1/chat/completions", replies.error(400), model="gpt-4o").status_code == 400


def _refused_by_us(turn):
    assert turn.ask("/v1/chat/completions", model="tiny", max_tokens=5000).status_code == 400


def _declined_at_no_charge(turn):
    usage = _message_usage(Used(700))
    reply = replies.message_body(usage=usage, model=turn.model, content=[], stop_reason="refusal")
    turn.ask("/v1/messages", replies.whole(reply))


class Kind(NamedTuple):
    provider: str
    model: str
    make: Callable[[Turn], object]


KINDS = [
    Kind("openai", GPT, _chat),
    Kind("openai", GPT, _chat_by_alias),
    Kind("openai", MINI, _chat_stream),
    Kind("openai", GPT, _response_stream),
    Kind("openai", EMBEDDER, _embedding),
    Kind("openai", MINI, _retried),
    Kind("openai", GPT, _cache_hit),
    Kind("openai", GPT, _refused_by_the_provider),
    Kind("openai", GPT, _refused_by_us),
    Kind("anthropic", SONNET, _message),
    Kind("anthropic", SONNET, _message_stream),
    Kind("anthropic", SONNET, _declined_at_no_charge),
    Kind("google", FLASH, _gemini),
    Kind("google", FLASH, _gemini_stream),
    Kind("local", LLAMA, _ollama_stream),
]


class Month:
    def __init__(self, launch, server):
        self.server, self.random, self.rows = server, random.Random(16), 0
        self.accounts = {name: account(deepcopy(rates)) for name, (account, rates) in PROVIDERS.items()}
        shared = {"base_url": server.url, "admin_key_env": "ADMIN_KEY", "retry": {"backoff": 0}}
        config = {
            "upstreams": {name: {"provider": name, **shared} for name in PROVIDERS},
            "models": {"tiny": {"context_window": 100}, LLAMA: {"price": {"input": 0.1, "output": 0.4}}},
            "cache": True,
        }
        self.proxy = launch(config, {"ADMIN_KEY": ADMIN_KEY})

    def turn(self, provider, model, day):
        return Turn(self, provider, model, day)

    def play(self, before_each_day=lambda day: None):
        """The first and the last day have every kind of call, and the days between have a few."""
        for day in DAYS:
            before_each_day(day)
            for kind in KINDS if day in (DAYS[0], DAYS[-1]) else self.random.sample(KINDS, _CALLS_A_DAY):
                kind.make(self.turn(kind.provider, kind.model, day))
        self._move_calls_to_their_days()
        self.server.script = self._answer_for_bills

    def bill_files(self, provider):
        paths = []
        for number, text in enumerate(self.accounts[provider].csv_files()):
            paths.append(self.proxy.folder / f"{provider}-{number}.csv")
            paths[-1].write_text(text)
        return paths

    def _move_calls_to_their_days(self):
        """The month passes in seconds. Of each booked call, only the date is changed."""
        database = self.proxy.database
        eventually(lambda: database.query("SELECT COUNT(*) FROM calls") == [(self.rows,)])
        self.proxy.stop()
        day, params = database.json_field("tags", "day")
        with database.transaction():
            database.execute(f"UPDATE calls SET started_at = {day} || substr(started_at, 11)", params)
        rollups.rebuild(database)

    def _answer_for_bills(self, seen):
        return self.accounts["anthropic" if "/organizations/" in seen.path else "openai"].answer(seen)
