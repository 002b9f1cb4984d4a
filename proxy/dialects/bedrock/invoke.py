"""Bedrock's InvokeModel for models that write text. Bodies are in each model's own format.

An inference profile's ARN does not say which model it stands for, so a format is known by its shape.
"""

from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.prices.billing_rules import FALLBACK, special_tier
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.bedrock import converse
from tallygate.proxy.dialects.bedrock.api import BedrockApi, note_guardrail, path_of, with_bedrocks_own
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.prompt import Prompt, opening_text, system_opening, whole_text
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.anthropic import anthropic_usage, fallback_model
from tallygate.proxy.dialects.usage.bedrock import agrees_with, bedrock_usage, is_bedrocks
from tallygate.proxy.dialects.usage.openai import openai_usage
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_METRICS = "amazon-bedrock-invocationMetrics"
_CONVERSE, _MESSAGES, _CHAT = converse.Converse(), Messages(), Chat()
# Llama, Titan, Mistral, Cohere and the older Claude take one text and give one, each under its own names.
_PROMPTS = ("prompt", "inputText", "message")
_ANSWERS = ("generation", "outputText", "completion", "text")
_LISTS_OF_ANSWERS = ("results", "outputs", "generations")
_FINISH_REASONS = ("stop_reason", "completionReason", "finish_reason")
_OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_gen_len", "max_tokens_to_sample")


class Invoke(BedrockApi):
    """It also reads Converse's requests, so it stands for the whole API where only the API's name is known."""

    actions = ("invoke", "invoke-with-response-stream")
    operation = "chat"
    prompt_field = "messages"
    output_cap_fields = _OUTPUT_CAPS

    def own_call(self, body: Json, host: str, earlier_path: str | None) -> tuple[str, Json]:
        was_invoked = (earlier_path or "").rpartition("/")[2] in self.actions
        action = "invoke" if was_invoked or _format_of(body) is not _CONVERSE else "converse"
        without_model = {name: value for name, value in body.items() if name != "model"}
        return path_of(as_text(body.get("model")), action), without_model

    def fields_for_messages(self, messages: str | list[Json]) -> Json:
        return _CONVERSE.fields_for_messages(messages)

    def builds_on_stored(self, body: Json) -> bool:
        return super().builds_on_stored(body) or _CONVERSE.builds_on_stored(body)

    def output_cap(self, body: Json) -> int | None:
        titans = as_count(as_object(body.get("textGenerationConfig")).get("maxTokenCount"))
        return super().output_cap(body) or _CONVERSE.output_cap(body) or titans or None

    def most_output(self, body: Json, assumed: int) -> int:
        return super().most_output(body, self.output_cap(body) or assumed)

    def sampling_options(self, body: Json) -> Json:
        return _CONVERSE.sampling_options(body) if "inferenceConfig" in body else body

    def system_opening(self, body: Json) -> str:
        return opening_text(body.get("system")) or system_opening(body.get("messages"))

    def system_text(self, body: Json) -> str:
        return whole_text(body.get("system")) or _CHAT.system_text(body)

    def server_trims(self, body: Json) -> bool:
        return _MESSAGES.server_trims(body)

    def read_prompt(self, body: Json) -> Prompt:
        if own := _format_of(body):
            return own.read_prompt(body)
        prompt = Prompt(has_unseen_parts=bool(body.get("chat_history") or body.get("documents")))
        prompt.add_inputs(_first(body, _PROMPTS))
        return prompt

    def read_items(self, body: Json, items: list[Any]) -> Prompt:
        """Only the whole body shows which format they are in."""
        return (_format_of(body) or _CONVERSE).read_items(body, items)

    def after_trimming(self, body: Json, kept: list[Any]) -> list[Any] | None:
        own = _format_of(body)
        return own.after_trimming(body, kept) if own else None

    def read_reply(self, body: Json, reply: Reply) -> None:
        self._read(body, reply, is_event=False)

    def read_event(self, event: Json, reply: Reply) -> bool:
        self._read(event, reply, is_event=True)
        if counts := as_object(event.get(_METRICS)):
            reply.hosts_counts = counts
            if not reply.usage_is_final:
                reply.set_usage(counts)
            reply.closed = True
        return False

    def read_usage(self, native: Json) -> Usage | None:
        if is_bedrocks(native):
            return bedrock_usage(native)
        return anthropic_usage(native) if _is_anthropics(native) else openai_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        if _is_anthropics(reply.native_usage or {}):
            usage = with_bedrocks_own(_MESSAGES.usage_of(reply, path, body), reply, path, body)
        else:
            usage = super().usage_of(reply, path, body)
        if usage and reply.hosts_counts:
            usage.consistent = usage.consistent and agrees_with(usage, reply.hosts_counts)
            usage.add_units((bedrock_usage(reply.hosts_counts) or Usage()).extra_units or {})
        if usage and FALLBACK in usage.terms:
            usage.terms += ("region:unknown",)  # the name of the model that answered says nothing of its profile
        return usage

    def _read(self, body: Json, reply: Reply, is_event: bool) -> None:
        tier = reply.service_tier
        own = _format_of_reply(body)
        if own is None:
            _read_plain(body, reply, is_event)
        elif is_event:
            own.read_event(body, reply)
        else:
            own.read_reply(body, reply)
        # A model's name for itself lacks the profile, which bears on the price. Nor does it know Bedrock's tiers.
        reply.model = fallback_model(reply.native_usage or {})
        reply.service_tier = tier if special_tier(tier) else reply.service_tier
        if action := body.get("amazon-bedrock-guardrailAction"):
            reply.is_guarded = True
            reply.refused |= action == "INTERVENED"
            note_guardrail(as_object(body.get("amazon-bedrock-trace")).get("guardrail"), reply)


def _format_of(body: Json) -> Dialect | None:
    if "messages" not in body:
        return None
    if "anthropic_version" in body:
        return _MESSAGES
    contents = [message.get("content") for message in as_objects(body["messages"])]
    is_typed = any(type(content) is str or any("type" in part for part in as_objects(content)) for content in contents)
    return _CHAT if is_typed else _CONVERSE


def _format_of_reply(body: Json) -> Dialect | None:
    if "choices" in body:
        return None if any("text" in choice for choice in as_objects(body["choices"])) else _CHAT
    if as_text(body.get("type")).startswith(("message", "content_block", "error")):
        return _MESSAGES
    return None if body.keys().isdisjoint(("output", *converse.EVENTS)) else _CONVERSE


def _is_anthropics(native: Json) -> bool:
    return "input_tokens" in native and "input_tokens_details" not in native


def _first(holder: Json, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(holder.get, names)), None)


def _read_plain(body: Json, reply: Reply, is_event: bool) -> None:
    answers = as_objects(_first(body, (*_LISTS_OF_ANSWERS, "choices"))) or [body]
    reply.add(_first(answers[0], _ANSWERS), reply.answer)
    reply.finish_reason = label(_first(answers[0], _FINISH_REASONS)) or reply.finish_reason
    reply.set_usage(body.get("usage"))
    # A gateway may drop the headers with Bedrock's counts. In a stream, these fields are not yet the whole.
    prompt_tokens = _first(body, ("prompt_token_count", "inputTextTokenCount"))
    if prompt_tokens and reply.native_usage is None and not is_event:
        written = sum(as_count(_first(each, ("generation_token_count", "tokenCount"))) or 0 for each in answers)
        reply.set_usage({"inputTokenCount": prompt_tokens, "outputTokenCount": written})
