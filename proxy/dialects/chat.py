"""OpenAI chat completions, with the habits of the providers that imitate it."""

from typing import Any, Literal

import msgspec

from tallygate.accounting.call import Usage
from tallygate.accounting.prices.billing_rules import searches_on_every_call
from tallygate.accounting.storable import label
from tallygate.proxy.dialects import stream_options
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt, system_opening, system_texts, tool_call
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.openai import KNOWN_FIELDS
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
# Providers allow far fewer. It bounds what a broken stream can make us remember.
_MOST_CHOICES = 4096
# Groq's compound systems list the models that they ran. The usage object is the sum of those.
_KNOWN_BESIDE_USAGE = {f"usage_breakdown.models.usage.{field}": unit for field, unit in KNOWN_FIELDS.items()}
# A cited web page shows that there was a search, but not how many.
_UNCOUNTED_SEARCH = "cited_search"
_TEXT_ONLY = {"role", "content"}
_TEXT_PARTS = frozenset({"", "text", "output_text", "thinking", "reasoning", "refusal", "reference"})
_FREE_IN_A_MESSAGE = frozenset({
    "role", "content", "refusal", "tool_calls", "function_call", "annotations", "citations", "context",
    "reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content",
})  # fmt: skip
_USUAL_IN_A_CHUNK = frozenset(
    {"id", "object", "created", "model", "choices", "usage", "service_tier", "system_fingerprint", "obfuscation"}
)


class _PlainDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    role: Literal["assistant"] | None = None
    refusal: None = None
    tool_calls: None = None


class _PlainChoice(msgspec.Struct, gc=False):
    delta: _PlainDelta
    index: Literal[0] = 0
    finish_reason: None = None
    usage: None = None


class _PlainChunk(msgspec.Struct, gc=False):
    """A chunk with more text and no other news."""

    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None
    x_groq: None = None


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode


class Chat(Dialect):
    name = "chat"
    path_end = "/chat/completions"
    operation = "chat"
    prompt_field = "messages"
    output_cap_fields: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    known_beside_usage = _KNOWN_BESIDE_USAGE

    def ids_held(self, reply: Reply, path: PathFacts, body: Json) -> tuple[str, ...]:
        return (reply.response_id,) if reply.response_id and body.get("store") is True else ()

    def answers_asked_for(self, body: Json) -> int:
        return as_count(body.get("n")) or 1

    def usage_option(self, body: Json) -> Json | None:
        return stream_options.usage_option(body)

    def refuses_usage_option(self, error: bytes, body: Json) -> bool:
        return stream_options.is_refused(error, body)

    def system_opening(self, body: Json) -> str:
        return system_opening(body.get("messages"))

    def system_text(self, body: Json) -> str:
        return "\n".join(system_texts(body.get("messages")))

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("transforms") or body.get("truncate_prompt_tokens"))  # OpenRouter, vLLM

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        for position, message in prompt.numbered(body.get("messages")):
            calls = []
            for call in as_objects(message.get("tool_calls")):
                function = as_object(call.get("function"))
                calls.append(tool_call(function.get("name"), function.get("arguments"), call.get("id")))
            prompt.add(
                "tool" if message.get("role") == "function" else as_text(message.get("role")),
                message.get("content"),
                position,
                name=as_text(message.get("name")),
                tool_calls=tuple(calls),
                tool_call_id=as_text(message.get("tool_call_id")),
            )
        prompt.add_tools(body.get("tools"))
        prompt.add_tools(body.get("functions"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        self.read_event(body, reply)
        reply.usage_is_final = True

    def read_event(self, event: Json, reply: Reply) -> bool:
        usage = event.get("usage")
        # Most chunks repeat the first one's names. The tier that counts is the last one named.
        has_new_tier = event.get("service_tier", reply.service_tier) != reply.service_tier
        if usage or reply.model is None or has_new_tier or not _USUAL_IN_A_CHUNK.issuperset(event):
            reply.identify(event)
        choices = event.get("choices")
        for choice in as_objects(choices):
            self._read_output(choice, reply)
            _read_finish(choice, reply)
            usage = usage or choice.get("usage")  # Moonshot
        if "x_groq" in event:
            usage = usage or as_object(event["x_groq"]).get("usage")
            if breakdown := as_object(event["x_groq"]).get("usage_breakdown"):
                reply.note_beside_usage("usage_breakdown", breakdown)
        if event.get("web_search"):  # Zhipu
            reply.seen_units = {"web_search": 1} | (reply.seen_units or {})
        error = event.get("error")
        if error:
            reply.fail(error)
        if not usage:
            return False
        if reply.native_usage is None or any(as_object(usage).get(name) for name in _COUNTS):
            reply.set_usage(usage)
        # Some servers send a running count with every chunk.
        reply.usage_is_final = not choices or reply.is_finished or bool(error)
        return not choices and not error

    def read_plain_delta(self, chunk: bytes, reply: Reply) -> bool:
        if not chunk.endswith(b"}\n\n"):
            return False
        try:
            delta = _decode_plain(chunk.removeprefix(b"data:")).choices[0].delta
        except (ValueError, RecursionError):
            return False
        reply.add(delta.content, reply.answer)
        if delta.reasoning_content:
            reply.add(delta.reasoning_content, reply.other_output)
        return True

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        usage = super().usage_of(reply, path, body)
        if usage and usage.extra_units and "output_audio" in usage.extra_units:
            usage.extra_units.pop("audio", None)  # the tokens measure it
        if usage and usage.extra_units and _UNCOUNTED_SEARCH in usage.extra_units:
            models = (reply.model or "", as_text(body.get("model")))
            if "web_search" in usage.extra_units or any(map(searches_on_every_call, models)):
                del usage.extra_units[_UNCOUNTED_SEARCH]
                usage.extra_units = usage.extra_units or None
        return usage

    def _read_output(self, choice: Json, reply: Reply) -> None:
        is_whole = "delta" not in choice
        message = choice.get("message") if is_whole else choice["delta"]
        if type(message) is not dict:
            return
        # Only the first of several choices is the answer.
        answer = reply.other_output if choice.get("index") else reply.answer
        content = message.get("content")
        if type(content) is str:
            reply.add(content, answer)
            if message.keys() <= _TEXT_ONLY:
                return
        for part in as_objects(content):  # Mistral
            reply.add(part.get("text"), answer)
            if as_text(part.get("type")) not in _TEXT_PARTS:
                reply.saw(f"content.{part['type']}")
            for thought in as_objects(part.get("thinking")):
                reply.add(thought.get("text"), reply.other_output)
        reply.add(message.get("reasoning_content") or message.get("reasoning"), reply.other_output)
        reply.add_refusal(message.get("refusal"))
        if message.get("reasoning_details") or message.get("audio"):
            reply.has_output = True
        _read_media_and_hosted_tools(message, reply)
        if calls := message.get("tool_calls"):
            _read_tool_calls(calls, as_count(choice.get("index")), reply, is_whole)
        if function := as_object(message.get("function_call")):
            reply.add_tool_call("function_call", function.get("name"), None, function.get("arguments"))


def _read_media_and_hosted_tools(message: Json, reply: Reply) -> None:
    if any(note.get("type") == "url_citation" for note in as_objects(message.get("annotations"))):
        reply.seen_units = {_UNCOUNTED_SEARCH: 1} | (reply.seen_units or {})
    for field in message.keys() - _FREE_IN_A_MESSAGE:
        value = message[field]
        if field == "audio" and any(as_object(value).values()):
            reply.seen_units = {"audio": 1} | (reply.seen_units or {})  # once, however many chunks it takes
        elif field == "images":
            for _ in as_objects(value):
                reply.saw("image")
        else:  # such as Groq's executed_tools
            for item in as_objects(value if type(value) is list else [value]):
                if as_text(item.get("type")):
                    reply.saw(f"{field}.{item['type']}")


def _read_finish(choice: Json, reply: Reply) -> None:
    index = min(as_count(choice.get("index")) or 0, _MOST_CHOICES)
    if index >= reply.answers_expected:
        reply.answers_expected = index + 1
    if reason := choice.get("finish_reason"):
        reply.finish_reason = label(reason) or "stop"
        reply.finished_answers |= {index}
        if reason == "error":
            reply.fail(choice.get("error"))


def _read_tool_calls(calls: Any, choice: int | None, reply: Reply, is_whole: bool) -> None:
    for place, call in enumerate(as_objects(calls)):
        spec = as_object(call.get("function") or call.get("custom"))
        slot: Any = (choice, place if is_whole else as_count(call.get("index")))
        call_id = label(call.get("id"))
        if as_text(call.get("type")) not in ("", "function", "custom"):  # such as Moonshot's builtin_function
            reply.saw(f"tool_calls.{call['type']}")
        # Gemini and Ollama give parallel calls one index, and tell them apart by id.
        if call_id and spec.get("name") and slot in reply.tools and reply.tools[slot][1] not in ("", call_id):
            reply.tools[slot, len(reply.tools)] = reply.tools.pop(slot)
        reply.add_tool_call(slot, spec.get("name"), call_id, spec.get("arguments", spec.get("input")))
