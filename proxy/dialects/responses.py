"""OpenAI Responses."""

import re
from urllib.parse import unquote

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.held_ids import ids_named_in
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.paths import PathFacts, openai_style
from tallygate.proxy.dialects.prompt import (
    Link,
    Prompt,
    opening_text,
    system_opening,
    system_texts,
    tool_call,
    whole_text,
)
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage import hosted_tools
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

CLOSING_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.cancelled"})
_TOOL_CALLS = frozenset({"function_call", "custom_tool_call"})
_CLIENT_TOOLS = frozenset({"computer_call", "shell_call", "local_shell_call", "apply_patch_call"})
_TOOL_RESULTS = frozenset({"function_call_output", "custom_tool_call_output"})
_STORED = re.compile(r"/responses/(?!compact$|input_tokens$)(?P<id>[^/]+)(?P<action>/cancel|/input_items)?/?$")


class Responses(Dialect):
    name = "responses"
    path_end = "/responses"
    operation = "chat"
    prompt_field = "input"
    unspoken_by = ("anthropic", "google")
    output_cap_fields = ("max_output_tokens",)
    stores_replies = True
    known_beside_usage = hosted_tools.KNOWN_BESIDE_USAGE

    def terms_of(self, body: Json) -> tuple[str, ...]:
        window = label(as_object(body.get("background_options")).get("completion_window"))
        return (f"completion_window:{window.lower()}",) if window else ()

    def reply_followed(self, body: Json) -> str | None:
        return label(body.get("previous_response_id"))

    def conversation_of(self, body: Json) -> str | None:
        conversation = body.get("conversation")
        return label(conversation) or label(as_object(conversation).get("id"))

    def system_opening(self, body: Json) -> str:
        return opening_text(body.get("instructions")) or system_opening(body.get("input"))

    def system_text(self, body: Json) -> str:
        return "\n".join(filter(None, [whole_text(body.get("instructions")), *system_texts(body.get("input"))]))

    def server_trims(self, body: Json) -> bool:
        return body.get("truncation") == "auto" or bool(body.get("context_management"))

    def read_prompt(self, body: Json) -> Prompt:
        held_by_server = ("previous_response_id", "conversation", "prompt")
        prompt = Prompt(has_unseen_parts=any(body.get(name) for name in held_by_server))
        prompt.has_held_history = bool(body.get("previous_response_id") or body.get("conversation"))
        items = body.get("input")
        if type(items) is str:
            prompt.add("user", items)
        for position, item in prompt.numbered(items):
            _read_item(item, position, prompt)
        prompt.begin_with(body.get("instructions"))
        prompt.add_tools(body.get("tools"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        status = label(body.get("status"))
        reply.unfinished = status in ("queued", "in_progress")
        if reply.unfinished:
            reply.native_usage = None
            reply.usage_is_final = False
            return
        reply.finish_reason = label(as_object(body.get("incomplete_details")).get("reason")) or status
        if status == "failed":
            reply.fail(body.get("error"))
        if output := as_objects(body.get("output")):
            _read_output(output, reply)
        hosted_tools.note_image_model(body, reply)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        usage = super().usage_of(reply, path, body)
        if usage and reply.beside_usage:
            hosted_tools.apply_tool_usage(usage, reply, body)
        return usage

    def read_event(self, event: Json, reply: Reply) -> bool:
        kind = as_text(event.get("type"))
        if kind == "response.output_text.delta":
            reply.add(event.get("delta"), reply.answer)
        elif kind == "response.refusal.delta":
            reply.add_refusal(event.get("delta"))
        elif kind.endswith(".delta"):
            reply.add(event.get("delta"), reply.other_output)
        elif kind == "response.output_item.added":
            item = as_object(event.get("item"))
            if as_text(item.get("type")) in _TOOL_CALLS:
                reply.add_tool_call(as_count(event.get("output_index")), item.get("name"), item.get("call_id"), None)
        elif kind == "response.output_item.done":  # in case the stream never gets to its closing event
            hosted_tools.count_item(as_object(event.get("item")), reply)
        elif kind in CLOSING_EVENTS:
            self.read_reply(as_object(event.get("response")), reply)
            reply.closed = True
            reply.unfinished = False
            if kind == "response.failed":
                reply.fail(None)
        elif kind == "error" or event.get("error"):
            reply.fail(event.get("error") or event)
        elif response := as_object(event.get("response")):
            reply.identify(response)
            reply.unfinished = response.get("background") is True
        return False


class StoredResponse(Other):
    """Reading, cancelling or deleting a response that the provider keeps. It is free, but may show a late result."""

    _responses = Responses()

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = openai_style(path)
        found = _STORED.search(facts.rest) if facts else None
        if facts is None or found is None:
            return None
        reads_result = (method, found["action"]) in (("GET", None), ("POST", "/cancel"))
        return facts._replace(stored_id=label(unquote(found["id"])), reads_result=reads_result)

    def read_reply(self, body: Json, reply: Reply) -> None:
        self._responses.read_reply(body, reply)

    def read_event(self, event: Json, reply: Reply) -> bool:
        return self._responses.read_event(event, reply)

    def may_end_here(self, reply: Reply) -> bool:
        return reply.is_finished

    def read_usage(self, native: Json) -> Usage | None:
        return self._responses.read_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        return self._responses.usage_of(reply, path, body)


def _read_item(item: Json, position: int, prompt: Prompt) -> None:
    kind = as_text(item.get("type"))
    if kind in _TOOL_CALLS:
        call = tool_call(item.get("name"), item.get("arguments", item.get("input")), item.get("call_id"))
        prompt.add("assistant", None, position, tool_calls=(call,))
    elif kind in _TOOL_RESULTS:
        prompt.add("tool", item.get("output"), position, tool_call_id=as_text(item.get("call_id")))
    elif kind in ("", "message") and "role" in item:
        prompt.add(as_text(item["role"]), item.get("content"), position)
    else:
        if kind == "compaction":  # it stands in for all that came before
            prompt.start_after(position)
        elif call_id := as_text(item.get("call_id")):  # such as a computer's or a shell's
            prompt.unread_links.append(Link(position, call_id, is_result=kind.endswith("_output")))
        elif kind == "mcp_approval_request":
            prompt.unread_links.append(Link(position, as_text(item.get("id")), is_result=False))
        elif kind == "mcp_approval_response":
            prompt.unread_links.append(Link(position, as_text(item.get("approval_request_id")), is_result=True))
        prompt.has_unseen_parts = True


def _read_output(items: list[Json], reply: Reply) -> None:
    """The final response holds all the output, so it replaces what the deltas built."""
    reply.forget_output()
    for place, item in enumerate(items):
        kind = as_text(item.get("type"))
        if kind in _TOOL_CALLS or kind in _CLIENT_TOOLS:
            arguments = item.get("arguments", item.get("input", item.get("action")))
            reply.add_tool_call(place, item.get("name") or kind.removesuffix("_call"), item.get("call_id"), arguments)
        elif kind.endswith("_call"):  # a hosted tool, which may have made a container
            reply.note_ids(ids_named_in(item, depth=1))
        hosted_tools.count_item(item, reply)
        for part in as_objects(item.get("content")) + as_objects(item.get("summary")):
            reply.add(part.get("text"), reply.answer if kind == "message" else reply.other_output)
            reply.add_refusal(part.get("refusal"))
