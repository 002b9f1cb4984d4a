"""A month of calls of every kind through a real proxy, to providers that keep their own bills.

To cover a new kind of call, add it to `KINDS`. If it has a new provider, add that to `PROVIDERS`.
"""

import json
import random
from collections.abc import Callable
from copy import deepcopy
from datetime import date, timedelta
from typing import NamedTuple

from websockets.sync.client import connect

from tallygate.accounting.ledger import rollups
from tests.support import batches, bedrock_replies, native_replies, replies, socket_provider
from tests.support.billing import ADMIN_KEY, Account, AnthropicAccount, OpenAIAccount, Used
from tests.support.process import eventually

DAYS = [date(2026, 6, 1) + timedelta(n) for n in range(30)]
PERIOD = ("--since", "2026-06-01", "--until", "2026-07-01")
GPT, MINI, EMBEDDER = "gpt-4o-2024-08-06", "gpt-4o-mini-2024-07-18", "text-embedding-3-small"
SONNET, FLASH, LLAMA = "claude-sonnet-4-5-20250929", "gemini-2.5-flash", "llama3"
VOICE, HOSTED_SONNET = "gpt-realtime", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
# The providers' list prices. The proxy takes its own from the bundled table, which has none for Ollama.
PROVIDERS = {
    "openai": (
        OpenAIAccount,
        {
            GPT: {"input": "2.5", "cache_read": "1.25", "output": "10"},
            MINI: {"input": "0.15", "cache_read": "0.075", "output": "0.6"},
            EMBEDDER: {"input": "0.02"},
            VOICE: {"input": "4", "cache_read": "0.4", "output": "16", "audio_in": "32", "audio_out": "64"},
        },
    ),
    "anthropic": (
        AnthropicAccount,
        {SONNET: {"input": "3", "cache_read": "0.3", "cache_write": "3.75", "output": "15"}},
    ),
    "google": (Account, {FLASH: {"input": "0.3", "cache_read": "0.03", "output": "2.5"}}),
    "aws": (Account, {HOSTED_SONNET: {"input": "3.3", "cache_read": "0.33", "cache_write": "4.125", "output": "16.5"}}),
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

    def converse(self, path, request, *answers):
        """Sends the request over one WebSocket for each list of events that the provider answers with."""
        self._month.server.script = [replies.over_a_socket(*answers)]
        self._month.rows += len(answers)
        address = f"ws://127.0.0.1:{self.proxy.port}{self.base}{path}"
        with connect(address, additional_headers=self.headers, proxy=None) as app:
            for events in answers:
                app.send(json.dumps({"type": "response.create"} | request))
                assert [json.loads(app.recv(15)) for _ in events] == events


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


def _converse_usage(used):
    cache = {"cacheReadInputTokens": used.cache_read, "cacheWriteInputTokens": used.cache_write}
    return {"inputTokens": used.input, "outputTokens": used.output, "totalTokens": sum(used), **cache}


def _ask_bedrock(turn, operation, reply):
    request = {"messages": [bedrock_replies.said(str(turn.messages))]}
    turn.send("POST", f"/model/{turn.model}/{operation}", reply, json=request)


def _converse(turn):
    _ask_bedrock(turn, "converse", replies.whole(bedrock_replies.converse_body(usage=_converse_usage(turn.bill()))))


def _converse_stream(turn):
    events = bedrock_replies.converse_events(_converse_usage(turn.bill()))
    _ask_bedrock(turn, "converse-stream", bedrock_replies.frames(*(bedrock_replies.frame(*each) for each in events)))


def _invoke_model(turn):
    reply = replies.whole(replies.message_body(usage=_message_usage(turn.bill()), model=SONNET))
    request = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9000, "messages": turn.messages}
    turn.send("POST", f"/model/{turn.model}/invoke", reply, json=request)


def _voice_usage(used):
    text_in = used.input + used.cache_read
    cache = {"cached_tokens": used.cache_read, "cached_tokens_details": {"text_tokens": used.cache_read}}
    return {
        "input_tokens": text_in + used.audio_in,
        "output_tokens": used.output + used.audio_out,
        "input_token_details": {"text_tokens": text_in, "audio_tokens": used.audio_in, **cache},
        "output_token_details": {"text_tokens": used.output, "audio_tokens": used.audio_out},
    }


def _realtime(turn):
    answers = [
        [socket_provider.begun(name), socket_provider.spoken(name, _voice_usage(turn.bill()))] for name in ("a", "b")
    ]
    turn.converse(f"/v1/realtime?model={turn.model}", {}, *answers)


def _response_over_a_socket(turn):
    body = replies.response_body(usage=_response_usage(turn.bill()), model=turn.model)
    events = [socket_provider.begun(body["id"]), {"type": "response.completed", "response": body}]
    turn.converse("/v1/responses", {"model": turn.model, "input": turn.messages}, events)


def _submit_and_read_twice(turn, path, submission, ended, results_path, results):
    turn.send("POST", path, replies.whole({"id": ended["id"]}), rows=1 + len(results), json=submission)
    turn.send("GET", f"{path}/{ended['id']}", replies.whole(ended))
    for _ in range(2):
        turn.send("GET", results_path, replies.Reply(batches.jsonl(results)))


def _openai_batch(turn):
    results = [batches.openai_result(request) for request in batches.openai_requests("a", "b", model=turn.model)]
    for result in results:
        used = Used(3000, 700)  # the table has no batch rate for this model's cache
        turn.account.charge(turn.day, turn.model, used, is_batch=True)
        result["response"]["body"]["usage"] = chat_usage(used)
    file_id = batches.new_id("file-")
    ended = {"id": batches.new_id("batch_"), "status": "completed", "output_file_id": file_id}
    _submit_and_read_twice(turn, "/v1/batches", {"input_file_id": "in"}, ended, f"/v1/files/{file_id}/content", results)


def _anthropic_batch(turn):
    requests = batches.anthropic_requests("a", "late", model=turn.model)
    results = [batches.anthropic_result(request) for request in requests]
    results[0]["result"]["message"]["usage"] = _message_usage(turn.bill(is_batch=True))
    path, ended = "/v1/messages/batches", {"id": batches.new_id("msgbatch_"), "processing_status": "ended"}
    _submit_and_read_twice(turn, path, {"requests": requests}, ended, f"{path}/{ended['id']}/results", results)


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
    Kind("openai", VOICE, _realtime),
    Kind("openai", GPT, _response_over_a_socket),
    Kind("openai", MINI, _openai_batch),
    Kind("anthropic", SONNET, _anthropic_batch),
    Kind("anthropic", SONNET, _message),
    Kind("anthropic", SONNET, _message_stream),
    Kind("anthropic", SONNET, _declined_at_no_charge),
    Kind("google", FLASH, _gemini),
    Kind("google", FLASH, _gemini_stream),
    Kind("aws", HOSTED_SONNET, _converse),
    Kind("aws", HOSTED_SONNET, _converse_stream),
    Kind("aws", HOSTED_SONNET, _invoke_model),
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
