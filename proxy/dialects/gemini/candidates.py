"""Reads the answers in Gemini's reply, and what the tools that Google ran for them add to the bill."""

import re
from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.gemini.api import field
from tallygate.proxy.dialects.gemini.contents import listed
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text, compact

_BLOCKED = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR")
# These cost only their tokens. Any other kind of part, tool or source may have a fee, and counts under its own name.
_FREE_IN_A_PART = frozenset({
    "text", "thought", "thoughtSignature", "functionCall", "executableCode", "codeExecutionResult", "inlineData",
    "toolCall", "toolResponse", "partMetadata",
})  # fmt: skip
_FREE_TOOLS = ("URL_CONTEXT", "FILE_SEARCH", "")
_UNITS_OF_TOOLS = {"GOOGLE_SEARCH_IMAGE": "image_search", "GOOGLE_MAPS": "maps_grounding"}
_UNITS_OF_SOURCES = {"image": "image_search", "maps": "maps_grounding", "retrievedContext": "retrieval"}
_FREE_IN_GROUNDING = frozenset({
    "webSearchQueries", "groundingChunks", "groundingSupports", "searchEntryPoint", "retrievalMetadata",
    "retrievalQueries", "sourceFlaggingUris",
})  # fmt: skip
_UNITS_IN_GROUNDING = {"imageSearchQueries": "image_search", "googleMapsWidgetContextToken": "maps_grounding"}
# Their queries are reported as Google Search's are, and have other prices.
_OTHER_SEARCHES = {
    "enterpriseWebSearch": "enterprise_web_search",
    "parallelAiSearch": "parallel_ai_search",
    "exaAiSearch": "exa_ai_search",
}
_WEB_SOURCE = "web_source"
# Later models are billed for each distinct query.
_BILLED_BY_THE_PROMPT = re.compile(r"gemini-[12]\.")
_MOST_QUERIES = 1000
_MOST_ANSWERS = 128


def read_candidates(body: Json, reply: Reply) -> None:
    if reason := label(as_object(body.get("promptFeedback")).get("blockReason")):
        reply.finish_reason, reply.refused, reply.answers_expected = reason, True, 1
    for place, candidate in enumerate(as_objects(body.get("candidates"))):
        index = as_count(candidate.get("index")) or place
        for part in as_objects(as_object(candidate.get("content")).get("parts")):
            _read_part(part, reply, is_first_answer=index == 0)
        _read_grounding(as_object(candidate.get("groundingMetadata")), reply)
        reason = label(candidate.get("finishReason"))
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            reply.finished_answers |= {min(index, _MOST_ANSWERS)}
            if index == 0 or reply.finish_reason is None:
                reply.finish_reason, reply.refused = reason, bool(_BLOCKED.search(reason))


def settle_units(usage: Usage, reply: Reply, model: str, request: Json) -> None:
    """Turns what was seen in the reply into what is billed."""
    units = usage.extra_units or {}
    if "output_audio" in units:
        units.pop("content.audio", None)
    has_web_sources = units.pop(_WEB_SOURCE, 0) > 0
    if "web_search" in units or has_web_sources:
        _settle_searches(units, reply, model, listed(request.get("tools")))
    usage.extra_units = units or None


def _settle_searches(units: dict[str, int], reply: Reply, model: str, tools: list[Json]) -> None:
    def offers(name: str) -> bool:
        return any(field(tool, name) is not None for tool in tools)

    has_searched = units.pop("web_search", 0) > 0
    if not has_searched and offers("urlContext"):  # the pages that it was told to read are sources too
        return
    unit = next((unit for name, unit in _OTHER_SEARCHES.items() if offers(name)), "web_search")
    units[unit] = 1 if _BILLED_BY_THE_PROMPT.search(model) else max(1, len(reply.search_queries))


def _read_part(part: Json, reply: Reply, *, is_first_answer: bool) -> None:
    is_answer = is_first_answer and not part.get("thought")
    reply.add(part.get("text"), reply.answer if is_answer else reply.other_output)
    reply.add(as_object(part.get("executableCode")).get("code"), reply.other_output)
    if call := as_object(part.get("functionCall")):
        _read_function_call(call, reply, is_first_answer)
    if inline := as_object(part.get("inlineData")):
        reply.has_output = True
        kind = as_text(inline.get("mimeType")).partition("/")[0]
        if not part.get("thought"):
            reply.saw("image" if kind == "image" else f"content.{kind}")
    if hosted := as_object(part.get("toolCall")):
        _read_hosted_call(hosted, reply)
    for name in part.keys() - _FREE_IN_A_PART:
        if part[name]:
            reply.saw(f"content.{name}")


def _read_function_call(call: Json, reply: Reply, is_first_answer: bool) -> None:
    if not is_first_answer:
        reply.add(as_text(call.get("name")) + compact(call.get("args")), reply.other_output)
        return
    # Vertex can stream a call's arguments, in later parts that have no name.
    if call.get("name"):
        reply.add_tool_call(len(reply.tools), call["name"], call.get("id"), call.get("args"))
    reply.add(compact(call.get("partialArgs")), reply.other_output)


def _read_hosted_call(call: Json, reply: Reply) -> None:
    reply.has_output = True
    kind = as_text(call.get("toolType"))
    if kind == "GOOGLE_SEARCH_WEB":
        _note_queries(as_object(call.get("args")).get("queries"), reply)
    elif kind not in _FREE_TOOLS:
        _saw_once(_UNITS_OF_TOOLS.get(kind, f"toolCall.{kind}"), reply)


def _read_grounding(grounding: Json, reply: Reply) -> None:
    _note_queries(grounding.get("webSearchQueries"), reply)
    for name in grounding.keys() - _FREE_IN_GROUNDING:
        if grounding[name]:
            _saw_once(_UNITS_IN_GROUNDING.get(name, f"groundingMetadata.{name}"), reply)
    for chunk in as_objects(grounding.get("groundingChunks")):
        for kind, source in chunk.items():
            if kind == "web":
                _saw_once(_WEB_SOURCE, reply)
            elif "fileSearchStore" not in as_object(source):
                _saw_once(_UNITS_OF_SOURCES.get(kind, f"groundingChunks.{kind}"), reply)


def _note_queries(queries: Any, reply: Reply) -> None:
    """An empty query is not billed."""
    asked = {query for query in map(label, queries[:_MOST_QUERIES]) if query} if type(queries) is list else set()
    if asked and len(reply.search_queries) < _MOST_QUERIES:
        reply.search_queries |= asked
        _saw_once("web_search", reply)


def _saw_once(unit: str, reply: Reply) -> None:
    """A stream may repeat its grounding in each event."""
    if unit not in (reply.seen_units or ()):
        reply.saw(unit)
