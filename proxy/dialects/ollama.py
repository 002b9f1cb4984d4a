"""Ollama's own API: chat, generate, embed, and the paths that manage its models."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label, to_json
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.framing.ndjson import JsonLines
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt, system_opening, system_texts, tool_call
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.ollama import ollama_usage, usage_fields
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

# A client may have been given a base URL that ends in /v1.
_PATH = re.compile(r"(?:/+v1)?/*(/api/.+?)/?")
_MANAGING = re.compile(r"/api/(tags|ps|show|version|pull|push|create|copy|delete|blobs/sha256[:-]\w+)")
_RUNS_NOTHING = ("load", "unload")


class OllamaApi(Dialect):
    name = "ollama"
    own_provider = "local"
    is_native = True
    framing = JsonLines()

    def match(self, method: str, path: str) -> PathFacts | None:
        found = _PATH.fullmatch(path)
        return PathFacts(found[1], has_own_version=True) if found and self._has(method, found[1]) else None

    def _has(self, method: str, path: str) -> bool:
        return (method, path) == ("POST", self.path_end)

    def is_served_at(self, provider: str | None, base_path: str, models: Sequence[str]) -> bool:
        return False  # Ollama serves it beside OpenAI's, and not in its place

    def may_be_spoken_by(self, provider: str | None) -> bool:
        return provider in (None, "ollama", self.own_provider)

    def builds_on_stored(self, body: Json) -> bool:
        return False

    def word_error(self, refusal: Refusal) -> Json:
        return {"error": refusal.message, "code": refusal.code}


class OllamaManaging(OllamaApi):
    name = "other"
    operation = "other"
    generates = False

    def _has(self, method: str, path: str) -> bool:
        return bool(_MANAGING.fullmatch(path))

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        return False

    def models_named_in(self, body: Json) -> list[str]:
        """A copy under a name that a key may use is still the model that it was made from."""
        others = [
            str(value) for name, value in body.items() if name.lower() in ("name", "from", "source", "destination")
        ]
        return super().models_named_in(body) + others


class _Running(OllamaApi):
    """The paths that run a model."""

    cuts_long_prompts = True
    usage_field = "prompt_eval_count"

    def has_effects(self, body: Json) -> bool:
        """With no prompt it loads or unloads the model, and `keep_alive: 0` unloads it afterwards."""
        return not body.get(self.prompt_field or "") or body.get("keep_alive") in (0, "0", "0s", "0m")

    def sampling_options(self, body: Json) -> Json:
        return as_object(body.get("options"))

    def window_asked_for(self, body: Json) -> int | None:
        return as_count(self.sampling_options(body).get("num_ctx"))

    def server_trims(self, body: Json) -> bool:
        return body.get("truncate") is True

    def read_reply(self, body: Json, reply: Reply) -> None:
        reply.model = label(body.get("model")) or reply.model
        if error := body.get("error"):
            reply.fail(error)
        elif body.get("done") is not False:
            reply.set_usage(usage_fields(body))

    def read_usage(self, native: Json) -> Usage | None:
        return ollama_usage(native)


class OllamaEmbedding(_Running):
    operation = "embeddings"
    generates = False
    unread_list = "embeddings"

    def __init__(self, path: str, prompt_field: str) -> None:
        self.path_end = path
        self.prompt_field = prompt_field

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        prompt.add_inputs(body.get(self.prompt_field or ""))
        return prompt


class OllamaChat(_Running):
    path_end = "/api/chat"
    operation = "chat"
    prompt_field = "messages"
    clients_drop_tool_ids = True

    def own_call(self, body: Json, host: str, earlier_path: str | None) -> tuple[str, Json]:
        path = OllamaChat.path_end if "messages" in body else OllamaGenerate.path_end
        return path, body | {"stream": False}

    def asks_for_stream(self, body: Json) -> bool:
        return body.get("stream") is not False

    def output_cap(self, body: Json) -> int | None:
        return as_count(self.sampling_options(body).get("num_predict")) or None

    def most_output(self, body: Json, assumed: int) -> int:
        return self.output_cap(body) or assumed

    def system_opening(self, body: Json) -> str:
        return system_opening(body.get("messages"))

    def system_text(self, body: Json) -> str:
        return "\n".join(system_texts(body.get("messages")))

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        for position, message in prompt.numbered(body.get("messages")):
            calls = [tool_call(*_parts_of_call(call)) for call in as_objects(message.get("tool_calls"))]
            prompt.add(
                as_text(message.get("role")).lower(),
                _content(as_text(message.get("content")), message.get("images")),
                position,
                name=as_text(message.get("tool_name")),
                tool_calls=tuple(calls),
                tool_call_id=as_text(message.get("tool_call_id")),
            )
        prompt.add_tools(body.get("tools"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        message = as_object(body.get("message"))
        reply.add(message.get("thinking") or body.get("thinking"), reply.other_output)
        reply.add(message.get("content") or body.get("response"), reply.answer)
        for call in as_objects(message.get("tool_calls")):
            name, arguments, call_id = _parts_of_call(call)
            reply.add_tool_call(len(reply.tools), name, call_id, arguments)
        if body.get("image") or message.get("images"):
            reply.has_output = True
            reply.saw("image")
        if body.get("done") is True:
            reply.closed = True
            reply.finish_reason = label(body.get("done_reason")) or "stop"
            reply.ran_nothing = reply.finish_reason in _RUNS_NOTHING


class OllamaGenerate(OllamaChat):
    path_end = "/api/generate"
    operation = "text_completion"
    prompt_field = "prompt"

    def system_opening(self, body: Json) -> str:
        return as_text(body.get("system"))

    def system_text(self, body: Json) -> str:
        return self.system_opening(body)

    def reply_followed(self, body: Json) -> str | None:
        return _name_of_context(body)

    def read_prompt(self, body: Json) -> Prompt:
        has_context = bool(body.get("context"))
        prompt = Prompt(has_unseen_parts=has_context, has_held_history=has_context)
        prompt.add("user", _content(as_text(body.get("prompt")) + as_text(body.get("suffix")), body.get("images")))
        prompt.begin_with(self.system_opening(body))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        reply.handle = _name_of_context(body) or reply.handle


def _name_of_context(body: Json) -> str | None:
    """A reply's `context` is the conversation so far as tokens, which the app sends back to go on from there."""
    context = body.get("context")
    return blake2b(to_json(context), digest_size=8).hexdigest() if context else None


def _content(text: str, images: Any) -> str | list[Json]:
    if type(images) is not list:
        return text
    return [{"type": "text", "text": text}, *({"type": "image", "source": {"data": image}} for image in images)]


def _parts_of_call(call: Json) -> tuple[Any, Any, Any]:
    """Its name, arguments and id."""
    function = as_object(call.get("function"))
    return function.get("name"), function.get("arguments"), call.get("id")
