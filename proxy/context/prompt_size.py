"""Counts a prompt by the rules that OpenAI's chat format is known to follow."""

import re
from dataclasses import dataclass
from typing import Any

from tallygate.accounting.transcript import Message
from tallygate.proxy.context.image_tokens import image_tokens
from tallygate.proxy.context.vocabulary import Tokenizer
from tallygate.proxy.dialects.prompt import Prompt, Tool, Turn
from tallygate.proxy.wire_json import as_object, as_text, compact

_PER_MESSAGE = 4
_SHORT_PRIMER = re.compile(r"(openai/)?(gpt-[5-9]|o[134](-|$))")


@dataclass
class PromptSize:
    turns: list[int]
    inputs: list[int]
    fixed: int
    """Tools, and the tokens that start the answer."""
    is_exact: bool
    doubtful: int
    """Tokens in the total that this model may not be shown at all, or that follow another provider's formula."""

    @property
    def total(self) -> int:
        return sum(self.turns) + sum(self.inputs) + self.fixed

    @property
    def in_one_window(self) -> int:
        return max(self.inputs) if self.inputs else self.total


def measure(prompt: Prompt, model: str, tokenizer: Tokenizer) -> PromptSize:
    fixed = 0
    if prompt.turns:
        fixed = 2 if _SHORT_PRIMER.match(model) else 3
    if prompt.tools:
        fixed += 12 + sum(_tool_tokens(tool, tokenizer) for tool in prompt.tools)
    is_plain_text = not prompt.tools and not any(turn.images or turn.message.tool_calls for turn in prompt.turns)
    tool_names = {call.id: call.name for turn in prompt.turns for call in turn.message.tool_calls}
    is_token_ids = bool(prompt.inputs) and all(isinstance(item, int) for item in prompt.inputs)
    return PromptSize(
        turns=[_turn_tokens(turn, model, tokenizer, tool_names) for turn in prompt.turns],
        inputs=[item if isinstance(item, int) else tokenizer.count(item) for item in prompt.inputs],
        fixed=fixed,
        is_exact=is_token_ids or (tokenizer.is_models_own and is_plain_text),
        doubtful=0
        if tokenizer.is_models_own
        else sum(_doubtful_tokens(turn, model, tokenizer) for turn in prompt.turns),
    )


def count_past(prompt: Prompt, tokenizer: Tokenizer, most: int) -> int | None:
    """Counts only until one window's text has more than `most` tokens, and gives that count. None if none has."""
    for item in prompt.inputs:
        tokens = item if isinstance(item, int) else tokenizer.count(item, most)
        if tokens > most:
            return tokens
    tokens = 0
    for turn in prompt.turns:
        for text in (visible_text(turn.message), *(call.arguments for call in turn.message.tool_calls)):
            tokens += tokenizer.count(text, most - tokens)
            if tokens > most:
                return tokens
    return None


def visible_text(message: Message) -> str:
    """Chat templates drop the thinking of earlier answers, and some drop such an answer whole."""
    return "" if message.role == "assistant" and "</think>" in message.text else message.text


def _doubtful_tokens(turn: Turn, model: str, tokenizer: Tokenizer) -> int:
    tokens = 0 if visible_text(turn.message) else tokenizer.count(turn.message.text)
    return tokens if "claude" in model.lower() else tokens + sum(image_tokens(image, model) for image in turn.images)


def _turn_tokens(turn: Turn, model: str, tokenizer: Tokenizer, tool_names: dict[str, str]) -> int:
    message = turn.message
    tokens = _PER_MESSAGE + tokenizer.count(message.text)
    if message.role == "tool":
        tokens += 2 + tokenizer.count(message.name or tool_names.get(message.tool_call_id, ""))
    elif message.name:
        tokens += 1 + tokenizer.count(message.name)
    tokens += sum(3 + tokenizer.count(call.name) + tokenizer.count(call.arguments) for call in message.tool_calls)
    return tokens + sum(image_tokens(image, model) for image in turn.images)


def _tool_tokens(tool: Tool, tokenizer: Tokenizer) -> int:
    heading = 7 + tokenizer.count(f"{tool.name}:{tool.description.removesuffix('.')}")
    heading += tokenizer.count(as_text(tool.parameters.get("description")))
    return heading + (3 if tool.parameters.get("properties") else 0) + _schema_tokens(tool.parameters, tokenizer)


def _schema_tokens(schema: Any, tokenizer: Tokenizer) -> int:
    """Providers show the model names, types, descriptions and enums, and not the JSON around them."""
    if type(schema) is list:
        return sum(_schema_tokens(item, tokenizer) for item in schema)
    schema = as_object(schema)
    tokens = 0
    for group in ("properties", "$defs", "definitions"):
        for name, field in as_object(schema.get(group)).items():
            field = as_object(field)
            description = as_text(field.get("description")).removesuffix(".")
            tokens += 3 + tokenizer.count(f"{name}:{compact(field.get('type'))}:{description}")
            tokens += _schema_tokens(field, tokenizer)
    if type(choices := schema.get("enum")) is list and choices:
        tokens += sum(1 + tokenizer.count(compact(choice)) for choice in choices)
    nested = [schema[key] for key in ("items", "anyOf", "oneOf", "allOf") if key in schema]
    return tokens + _schema_tokens(nested, tokenizer)
