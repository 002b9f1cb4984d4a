"""OpenAI chat completions, with the habits of the providers that imitate it."""

from typing import Any, Literal

import msgspec

from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.prompt import Prompt, system_opening, tool_call
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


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
    takes_usage_option = True

    def system_opening(self, body: Json) -> str:
        return system_opening(body.get("messages"))

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("transforms") or body.get("truncate_prompt_tokens"))  # OpenRouter, vLLM

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        messages = body.get("messages")
        for position, message in enumerate(map(as_object, messages if type(messages) is list else ())):
            calls = [
                (as_object(call.get("function")), call.get("id")) for call in as_objects(message.get("tool_calls"))
            ]
            prompt.add(
                "tool" if message.get("role") == "function" else as_text(message.get("role")),
                message.get("content"),
                position,
                name=as_text(message.get("name")),
                tool_calls=tuple(tool_call(spec.get("name"), spec.get("arguments"), id_) for spec, id_ in calls),
                tool_call_id=as_text(message.get("tool_call_id")),
            )
        prompt.add_tools(body.get("tools"))
        prompt.add_tools(body.get("functions"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        self.read_event(body, reply)
        reply.usage_is_final = True

    def read_event(self, event: Json, reply: Reply) -> bool:
        # Most chunks repeat the first one's names. The tier that counts is the last one named.
        usage = event.get("usage")
        if usage or reply.model is None or event.get("service_tier", reply.service_tier) != reply.service_tier:
            reply.identify(event)
        choices = event.get("choices")
        for choice in choices if type(choices) is list else ():
            if type(choice) is dict:
                self._read_output(choice, reply)
                if reason := choice.get("finish_reason"):
                    reply.finish_reason = label(reason) or "stop"
                    if reason == "error":
                        reply.fail(choice.get("error"))
                usage = usage or choice.get("usage")  # Moonshot
        if "x_groq" in event:
            usage = usage or as_object(event["x_groq"]).get("usage")
        if error := event.get("error"):
            reply.fail(error)
        if not usage:
            return False
        if reply.native_usage is None or any(as_object(usage).get(name) for name in _COUNTS):
            reply.set_usage(usage)
        # Some servers send a running count with every chunk.
        reply.usage_is_final = not choices or reply.finish_reason is not None or bool(error)
        return not choices and not error

    def read_plain_delta(self, event: bytes, reply: Reply) -> bool:
        try:
            delta = _decode_plain(event.removeprefix(b"data:")).choices[0].delta
        except (ValueError, RecursionError):
            return False
        reply.add(delta.content, reply.answer)
        if delta.reasoning_content:
            reply.add(delta.reasoning_content, reply.other_output)
        return True

    def _read_output(self, choice: Json, reply: Reply) -> None:
        message = choice.get("delta") or ("delta" not in choice and choice.get("message"))
        if type(message) is not dict:
            return
        # Only the first of several choices is the answer.
        answer = reply.other_output if choice.get("index") else reply.answer
        content = message.get("content")
        if type(content) is str:
            reply.add(content, answer)
            if len(message) == 1 + ("role" in message):
                return
        for part in as_objects(content):  # Mistral
            reply.add(part.get("text"), answer)
            for thought in as_objects(part.get("thinking")):
                reply.add(thought.get("text"), reply.other_output)
        reply.add(message.get("reasoning_content") or message.get("reasoning"), reply.other_output)
        reply.add_refusal(message.get("refusal"))
        if message.get("reasoning_details") or message.get("audio"):
            reply.has_output = True
        if calls := message.get("tool_calls"):
            _read_tool_calls(calls, as_count(choice.get("index")), reply, whole="delta" not in choice)
        if function := as_object(message.get("function_call")):
            reply.add_tool_call("function_call", function.get("name"), None, function.get("arguments"))


def _read_tool_calls(calls: Any, choice: int | None, reply: Reply, whole: bool) -> None:
    for place, call in enumerate(as_objects(calls)):
        spec = as_object(call.get("function") or call.get("custom"))
        slot: Any = (choice, place if whole else as_count(call.get("index")))
        call_id = label(call.get("id"))
        # Gemini and Ollama give parallel calls one index, and tell them apart by id.
        if call_id and spec.get("name") and slot in reply.tools and reply.tools[slot][1] not in ("", call_id):
            reply.tools[slot, len(reply.tools)] = reply.tools.pop(slot)
        reply.add_tool_call(slot, spec.get("name"), call_id, spec.get("arguments", spec.get("input")))
