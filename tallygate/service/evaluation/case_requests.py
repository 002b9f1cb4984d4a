"""What a test case asks of the model, and what its evaluators are shown."""

import json
import re
from collections.abc import Sequence
from typing import Any

from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.evaluators.datasets.cases import Case
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.judges.templates import prompt_text
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.runs.records import Answer
from tallygate.evaluators.settings import ContextPattern
from tallygate.evaluators.text import is_chinese, joined
from tallygate.proxy.dialects import dialect_named
from tallygate.proxy.wire_json import Json

# A run needs each answer whole and at once.
_NOT_SENT = ("stream", "stream_options", "background")
_NAMES_OF_USER = ("user", "safety_identifier")
_APIS_WITH_MESSAGES = ("chat", "messages", "responses")


def body_for(case: Case, *, with_context: bool) -> dict[str, Any]:
    """The request that asks a case. An app finds its own context, and a bare model is given the case's."""
    body = {name: value for name, value in case.request.items() if name not in _NOT_SENT}
    if case.original:
        body = _without_user(body)
    if _has_whole_request(case):
        return body
    return body | dialect_named(case.api).fields_for_messages(_prompt(case, with_context))


def _prompt_field(api: str) -> str:
    return dialect_named(api).prompt_field or "prompt"


def _has_whole_request(case: Case) -> bool:
    """As `eval export` writes a call to any API but chat."""
    return case.api != "chat" and (case.original is not None or _prompt_field(case.api) in case.request)


def _prompt(case: Case, with_context: bool) -> str | list[Json]:
    if case.api == "completions" and case.messages:
        return "\n\n".join(turn.text for turn in _turns(case))
    if case.messages:
        return case.messages
    question = case.question or ""
    documents = case.documents()
    if with_context and documents:
        system = _system_prompt(question, documents)
        if case.api == "chat":
            return [{"role": "system", "content": system}, {"role": "user", "content": question}]
        question = f"{system}\n\n{question}"
    return question if case.api == "completions" else [{"role": "user", "content": question}]


def _without_user(recorded: dict[str, Any]) -> dict[str, Any]:
    """A replay is not the customer's doing: not for their cap here, nor for their record at the provider."""
    body = {name: value for name, value in recorded.items() if name not in _NAMES_OF_USER}
    if isinstance(body.get("metadata"), dict) and "user_id" in body["metadata"]:
        metadata = {name: value for name, value in body.pop("metadata").items() if name != "user_id"}
        if metadata:
            body["metadata"] = metadata
    return body


def _system_prompt(question: str, documents: Sequence[Document]) -> str:
    instructions = prompt_text("answer", "zh" if is_chinese(question) else "en")
    labelled = [
        Document(id=_citable_id(document.id, place), text=document.text) for place, document in enumerate(documents, 1)
    ]
    return f"{instructions}\n\n{joined(labelled)}"


def _citable_id(document_id: str | None, place: int) -> str:
    """Only `N` and `name#N` are recognised as citations, so each document gets a label of one of those forms."""
    if not document_id:
        return str(place)
    if re.search(r"(^|#)\d+$", document_id):
        return document_id
    return f"{document_id}#1"


def request_for(case: Case, answer: Answer, patterns: Sequence[ContextPattern]) -> EvaluationRequest:
    """What the evaluators are shown. The context is found as for a live call, but no case is skipped."""
    transcript = Transcript(
        messages=_turns(case) or [Message("user", case.question or "")],
        answer=answer.text,
        tool_calls=answer.tool_calls,
        refused=answer.refused,
        question=case.question,
        documents=case.documents() if answer.documents is None else answer.documents,
        expectations=case.expectations(),
    )
    material = material_of(transcript, [pattern for pattern in patterns if not pattern.skip])
    assert material
    return material.request


def _turns(case: Case) -> list[Message]:
    """Read as the proxy reads a call, with its documents and tool results."""
    if case.api != "chat" and _prompt_field(case.api) in case.request:
        return dialect_named(case.api).read_prompt(case.request).messages()
    if not case.messages:
        return []
    messages = [message | {"content": _as_content(message.get("content"))} for message in case.messages]
    # Few datasets name their API, so the one that can read the most of the messages is taken.
    readings = [
        dialect_named(api).read_prompt(case.request | {_prompt_field(api): messages}).messages()
        for api in _APIS_WITH_MESSAGES
    ]
    return max(readings, key=lambda turns: sum(len(turn.text) for turn in turns))


def _as_content(content: Any) -> Any:
    """Logs hold what no API takes: a tool's result as an object or as rows, or a text part with no type."""
    if content is None or isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and part.keys() & {"type", "text"} for part in content):
        return [{"type": "text"} | part for part in content]
    return json.dumps(content, ensure_ascii=False, default=str)
