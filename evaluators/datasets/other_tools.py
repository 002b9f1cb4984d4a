"""Turns a row that was written for Ragas, DeepEval, LangSmith, OpenAI evals or the like into a case's own fields."""

import json
import re
from collections.abc import Collection
from typing import Any

from tallygate.evaluators.datasets import field_names, literals, promptfoo, tool_calls
from tallygate.evaluators.datasets.field_names import names_for, squeezed

Fields = dict[str, Any]
_ROLES = {"human": "user", "ai": "assistant"}
_EXPECTED_GROUPS = ("reference_outputs", "referenceoutputs", "references", "expectations")
_MAY_LIST_ANSWERS = ("ideal", "ground_truth", "ground_truths", "references", "answers", "target")
_TABLE_LINE = re.compile(r"^\s*\||\|\s*-{3}|-{3}\s*\|", re.MULTILINE)
_DEEPEVAL_SOURCE = re.compile(r"deepeval_source=(?P<id>.*?),deepeval_context=(?P<text>.*)", re.DOTALL)


def translated(row: Fields, fields: Collection[str]) -> Fields:
    """The row with each of `fields` under its own name. What is not understood keeps the name that it had."""
    rest = {name: value for name, value in row.items() if not _is_blank(name, value)}
    rest = _ungrouped(promptfoo.translated(rest))
    is_deepeval = "input" in rest and "question" not in rest
    case: Fields = {}
    for field in fields:
        name = _name_in(rest, field, prefers_retrieved=is_deepeval)
        if name is not None:
            case[field] = _converted(field, name, rest.pop(name), is_deepeval)
    return rest | case | _asked(case)


def _is_blank(name: str, value: Any) -> bool:
    # An answer may really be empty. pandas writes NaN for what is missing.
    return value is None or value != value or (value == "" and name not in names_for("answer"))


def _name_in(row: Fields, field: str, prefers_retrieved: bool = False) -> str | None:
    names = names_for(field)
    if field == "context" and prefers_retrieved:
        # DeepEval's `context` is what should have been retrieved, which the model may never have seen.
        names.insert(0, "retrieval_context")
    written = {squeezed(name): name for name in row}
    return next((written[squeezed(name)] for name in names if squeezed(name) in written), None)


def _ungrouped(row: Fields) -> Fields:
    """Lifts out the fields that stand in groups, such as LangSmith's `inputs` and OpenAI's `item`."""
    if "question" in row or "messages" in row:
        return row
    row = _with_columns_grouped(row)
    for name in ("item", "sample", "inputs", "input"):
        group = literals.parsed_or_text(row.get(name))
        if isinstance(group, dict) and "role" not in group:
            del row[name]
            row = _members(group, "answer" if name == "sample" else "question") | row
            if name in ("inputs", "input") and "output" in row:
                row["outputs"] = row.pop("output")
        elif name == "inputs" and group is not None:
            row.setdefault("input", row.pop(name))
    for name in _EXPECTED_GROUPS:
        group = literals.parsed_or_text(row.get(name))
        if isinstance(group, dict) and (expected := _as_expected(group)).keys() & {"reference", "expected_tool_calls"}:
            del row[name]
            row = expected | row
    if "outputs" in row:
        group = literals.parsed_or_text(row.pop("outputs"))
        group = group if isinstance(group, dict) else {"answer": group}
        # An example's outputs are what is expected. Beside a reference, they are what an experiment produced.
        row = (_members(group, "answer") if _name_in(row, "reference") else _as_expected(group)) | row
    return row


def _with_columns_grouped(row: Fields) -> Fields:
    regrouped: Fields = {}
    for column, value in row.items():
        is_plain_name = any(column in names_for(field) for field in field_names.OTHER_NAMES)
        place = None if is_plain_name else field_names.grouped(column)
        if place and place[0] not in row:
            regrouped.setdefault(place[0], {})[place[1]] = value
        else:
            regrouped[column] = value
    return regrouped


def _members(group: Fields, sole_field: str) -> Fields:
    """A group's only member is its `sole_field`, whatever it is called."""
    members = {str(name).lower(): value for name, value in group.items() if not _is_blank(name, value)}
    if len(members) == 1 and not field_names.is_known(next(iter(members)), [*field_names.OTHER_NAMES, "messages"]):
        return {sole_field: next(iter(members.values()))}
    return members


def _as_expected(group: Fields) -> Fields:
    members = _members(group, "reference")
    if name := _name_in(members, "reference") or _name_in(members, "answer"):
        members["reference"] = members.pop(name)
    elif "messages" in members:
        members["reference"] = members.pop("messages")
    if "tool_calls" in members:
        members["expected_tool_calls"] = members.pop("tool_calls")
    return members


def _converted(field: str, name: str, value: Any, is_deepeval: bool) -> Any:
    if field == "reference":
        return _reference(literals.parsed_or_text(value) if name in _MAY_LIST_ANSWERS else value)
    if field == "answer" and name != "answer":
        return _text_of(value)
    if field == "context" and (is_deepeval or squeezed(name) == "retrievalcontext"):
        return _deepeval_passages(value)
    if squeezed(name) == "expectedtools":
        try:
            return tool_calls.read_with_any_arguments(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if field == "question" and name != "question":
        return _messages_in(literals.parsed_or_text(value)) or _text_of(value)
    return value


def _reference(value: Any) -> Any:
    """A list holds answers of which any one is right."""
    if isinstance(value, list) and not _messages_in(value):
        return " / ".join(str(_text_of(item)) for item in value if item is not None)
    return _text_of(value)


def _text_of(value: Any) -> Any:
    """The text of a message, of the last of several, or of an object with one member. Other structures stay JSON."""
    if messages := _messages_in(value):
        return messages[-1]["content"] or ""
    if isinstance(value, dict | list) and len(value) == 1:
        [only] = value.values() if isinstance(value, dict) else value
        if isinstance(only, str):
            return only
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value


def _deepeval_passages(value: Any) -> Any:
    """Its CSV and JSONL files have all the passages in one text, with a bar between them."""
    value = literals.parsed_or_text(value)
    if isinstance(value, str) and not _TABLE_LINE.search(value):
        value = [passage.strip() for passage in value.split("|") if passage.strip()]
    if not isinstance(value, list):
        return value
    marked = [_DEEPEVAL_SOURCE.fullmatch(item) if isinstance(item, str) else None for item in value]
    return [found.groupdict() if found else item for found, item in zip(marked, value, strict=True)]


def _messages_in(value: Any) -> list[Fields] | None:
    items = value if isinstance(value, list) else [value]
    messages = [message for message in map(_message, items) if message]
    return messages if messages and len(messages) == len(items) else None


def _message(item: Any) -> Fields | None:
    """In OpenAI's form. Ragas and LangChain have `type` for `role`, and LangChain may nest the rest under `data`."""
    if not isinstance(item, dict):
        return None
    if "role" in item:
        return {"content": None} | {name: value for name, value in item.items() if value is not None}
    inner = item["data"] if isinstance(item.get("data"), dict) else item
    role = _ROLES.get(str(item.get("type")), item.get("type"))
    if role not in ("system", "user", "assistant", "tool") or "content" not in inner:
        return None
    return {"role": role, "content": inner["content"]} | {
        name: inner[name] for name in ["tool_calls"] if inner.get(name)
    }


def _asked(case: Fields) -> Fields:
    """Where the question is a conversation, all that follows the user's last turn is the answer."""
    if "messages" in case:
        return {"messages": _with_roles(case["messages"])}
    messages = _messages_in(case.get("question"))
    if messages is None:
        return {}
    asked: Fields = {"question": None, "messages": messages}
    last_turn = max((place for place, each in enumerate(messages) if each["role"] == "user"), default=len(messages))
    replies = [each for each in messages[last_turn:] if each["role"] == "assistant"]
    if replies and "answer" not in case and (messages[-1]["role"] == "assistant" or "expected_tool_calls" in case):
        asked |= {"messages": messages[: last_turn + 1], "answer": replies[-1]["content"] or ""}
        calls = [call for each in replies for call in each.get("tool_calls") or each.get("tools_called") or ()]
        results = [each["content"] for each in messages[last_turn:] if each["role"] == "tool"]
        found = {"tool_calls": calls, "context": results or replies[-1].get("retrieval_context")}
        asked |= {field: value for field, value in found.items() if value and field not in case}
    return asked


def _with_roles(messages: Any) -> Any:
    listed = literals.parsed_or_text(messages)
    if not isinstance(listed, list):
        return messages
    return [item if isinstance(item, dict) and "role" in item else _message(item) or item for item in listed]
