"""Bedrock's Converse and ConverseStream. Amazon's Nova models use the same form when they are invoked."""

from typing import Any

from tallygate.accounting.storable import label
from tallygate.proxy.dialects.bedrock.api import BedrockApi, model_id, note_guardrail, note_latency
from tallygate.proxy.dialects.bedrock.blocks import as_messages_request, names_stored_file
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.prompt import Prompt, opening_text
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text, compact

EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata")
_FREE_BLOCKS = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "citationsContent", "citation"})
_REFUSALS = ("guardrail_intervened", "content_filtered", "refusal")
_MESSAGES = Messages()


class Converse(BedrockApi):
    actions: tuple[str, ...] = ("converse", "converse-stream")
    operation = "chat"
    prompt_field = "messages"

    def fields_for_messages(self, messages: str | list[Json]) -> Json:
        fields: Json = {"messages": []}
        for message in as_objects(messages):
            content = message.get("content")
            blocks = [_untyped(block) for block in as_objects(content)] or [{"text": compact(content)}]
            if message.get("role") in ("system", "developer"):
                fields.setdefault("system", []).extend(blocks)
            else:
                role = "assistant" if message.get("role") == "assistant" else "user"
                fields["messages"].append({"role": role, "content": blocks})
        return fields | {"messages": _taking_turns(fields["messages"])}

    def builds_on_stored(self, body: Json) -> bool:
        has_file = any(names_stored_file(message.get("content")) for message in as_objects(body.get("messages")))
        return has_file or bool(body.get("guardrailConfig") or body.get("promptVariables"))

    def output_cap(self, body: Json) -> int | None:
        config = as_object(body.get("inferenceConfig"))
        return as_count(config.get("maxTokens") or config.get("max_new_tokens")) or None

    def most_output(self, body: Json, assumed: int) -> int:
        return self.output_cap(body) or assumed

    def sampling_options(self, body: Json) -> Json:
        config = as_object(body.get("inferenceConfig"))
        return {"temperature": config.get("temperature"), "top_p": config.get("topP")}

    def system_opening(self, body: Json) -> str:
        return opening_text(body.get("system"))

    def server_trims(self, body: Json) -> bool:
        return _MESSAGES.server_trims(as_object(body.get("additionalModelRequestFields")))

    def read_prompt(self, body: Json) -> Prompt:
        prompt = _MESSAGES.read_prompt(as_messages_request(body))
        prompt.has_unseen_parts |= "promptVariables" in body
        return prompt

    def after_trimming(self, body: Json, kept: list[Any]) -> list[Any] | None:
        """Converse takes only a conversation that the user opens, and in which the two sides take turns."""
        messages = _taking_turns(as_objects(kept))
        return messages if messages and messages[0].get("role") == "user" else None

    def read_reply(self, body: Json, reply: Reply) -> None:
        message = as_object(as_object(body.get("output")).get("message"))
        for place, block in enumerate(as_objects(message.get("content"))):
            _read_block(place, block, reply)
        _read_stop(body, reply)
        _read_metadata(body, reply)

    def read_event(self, event: Json, reply: Reply) -> bool:
        if step := as_object(event.get("contentBlockDelta")):
            _read_block(as_count(step.get("contentBlockIndex")), as_object(step.get("delta")), reply, is_delta=True)
        elif step := as_object(event.get("contentBlockStart")):
            _read_block(as_count(step.get("contentBlockIndex")), as_object(step.get("start")), reply)
        elif step := as_object(event.get("messageStop")):
            _read_stop(step, reply)
        elif step := as_object(event.get("metadata")):
            _read_metadata(step, reply)
            reply.closed = reply.is_finished and reply.usage_is_final
        return False


def _untyped(block: Json) -> Json:
    """A test case may have its text in OpenAI's parts."""
    return {"text": block["text"]} if "text" in block else block


def _taking_turns(messages: list[Json]) -> list[Json]:
    """Joins neighbours that have the same role."""
    joined: list[Json] = []
    for message in messages:
        if joined and joined[-1].get("role") == message.get("role"):
            content = as_objects(joined[-1].get("content")) + as_objects(message.get("content"))
            joined[-1] = joined[-1] | {"content": content}
        else:
            joined.append(message)
    return joined


def _read_block(place: int | None, block: Json, reply: Reply, is_delta: bool = False) -> None:
    reply.add(block.get("text"), reply.answer)
    for cited in as_objects(as_object(block.get("citationsContent")).get("content")):
        reply.add(cited.get("text"), reply.answer)
    if reasoning := as_object(block.get("reasoningContent")):
        reply.has_output = True
        reply.add((as_object(reasoning.get("reasoningText")) or reasoning).get("text"), reply.other_output)
    if use := as_object(block.get("toolUse")):
        _read_tool_use(place, use, reply, is_delta)
    if not is_delta:
        for kind in block.keys() - _FREE_BLOCKS:
            reply.has_output = True
            reply.saw("image" if kind == "image" else f"content.{kind}")


def _read_tool_use(place: int | None, use: Json, reply: Reply, is_delta: bool) -> None:
    if use.get("type") == "server_tool_use":
        reply.has_output = True
        reply.saw(f"server_tool_use.{as_text(use.get('name'))}")
    elif is_delta and place not in reply.tools:  # of a tool that Bedrock runs itself
        reply.add(use.get("input"), reply.other_output)
    else:
        reply.add_tool_call(place, use.get("name"), use.get("toolUseId"), use.get("input"))


def _read_stop(holder: Json, reply: Reply) -> None:
    reply.finish_reason = label(holder.get("stopReason")) or reply.finish_reason
    reply.refused = reply.finish_reason in _REFUSALS


def _read_metadata(holder: Json, reply: Reply) -> None:
    reply.identify({name: value for name, value in holder.items() if name != "serviceTier"})
    reply.set_usage(holder.get("usage"))
    reply.service_tier = label(as_object(holder.get("serviceTier")).get("type")) or reply.service_tier
    note_latency(as_object(holder.get("performanceConfig")).get("latency"), reply)
    trace = as_object(holder.get("trace"))
    note_guardrail(trace.get("guardrail"), reply)
    if routed_to := as_text(as_object(trace.get("promptRouter")).get("invokedModelId")):
        reply.model = model_id(routed_to)
        reply.saw("prompt_router")
