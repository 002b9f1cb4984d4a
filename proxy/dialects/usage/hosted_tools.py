"""What the tools that a Responses provider runs itself add to the bill. None of it is in the usage object."""

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.fields import KnownFields
from tallygate.proxy.dialects.usage.openai import openai_usage
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_IMAGE_MODEL = "image_model"
KNOWN_BESIDE_USAGE: KnownFields = {
    "tool_usage.image_gen": None,
    "tool_usage.web_search.num_requests": "web_search",
    _IMAGE_MODEL: None,
}
# These cost only their tokens. An item of any other type may have a fee, and counts as a unit under its own name.
_FREE_ITEMS = frozenset({
    "", "message", "reasoning", "compaction", "additional_tools", "configuration_update", "current_time_reminder",
    "function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call", "clock_call",
    "function_call_output", "custom_tool_call_output", "computer_call_output", "local_shell_call_output",
    "apply_patch_call_output", "clock_call_output", "shell_call_output", "tool_search_call", "tool_search_output",
    "mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response",
})  # fmt: skip
_TEXT_PARTS = frozenset({"", "output_text", "input_text", "text", "refusal"})
# The request need not name the image tool's model.
_DEFAULT_IMAGE_MODEL = "gpt-image-2.6-sunburst"


def count_item(item: Json, reply: Reply) -> None:
    kind = as_text(item.get("type"))
    if kind == "message":
        for part in as_objects(item.get("content")):
            if as_text(part.get("type")) not in _TEXT_PARTS:
                reply.saw(f"content.{part['type']}")
    elif not _is_free(kind, item):
        reply.saw(kind.removesuffix("_call"))


def note_image_model(response: Json, reply: Reply) -> None:
    """A response repeats its request's tools, and a later read of it has no request to look in."""
    if reply.seen_units and (model := _image_model_in(response)):
        reply.note_beside_usage(_IMAGE_MODEL, model)


def apply_tool_usage(usage: Usage, reply: Reply, request: Json) -> None:
    """The provider's own counts outrank ours of the output's items."""
    beside = reply.beside_usage or {}
    reported = as_object(beside.get("tool_usage"))
    units = usage.extra_units or {}
    if as_count(as_object(reported.get("web_search")).get("num_requests")) == 0:
        units.pop("web_search", None)
    images = openai_usage(as_object(reported.get("image_gen")))
    if images and (images.prompt or images.completion or images.extra_units):
        model = beside.get(_IMAGE_MODEL) or _image_model_in(request) or _DEFAULT_IMAGE_MODEL
        counts = {"input": images.prompt, "output": images.completion, "cache_read": images.cache_read}
        theirs = {unit: count for unit, count in counts.items() if count is not None} | (images.extra_units or {})
        if images.completion:
            theirs.setdefault("output_image", images.completion)
            units.pop("image_generation", None)
        usage.other_models = {model: theirs}
    usage.extra_units = units or None


def _is_free(kind: str, item: Json) -> bool:
    if kind == "web_search_call":  # opening or searching a page that was found is free
        return as_object(item.get("action")).get("type") not in (None, "search")
    if kind == "shell_call":  # the app's own shell, or else one in the provider's container
        return not as_text(as_object(item.get("environment")).get("type")).startswith("container")
    return kind in _FREE_ITEMS


def _image_model_in(holder: Json) -> str | None:
    tools = (tool for tool in as_objects(holder.get("tools")) if tool.get("type") == "image_generation")
    return next((label(tool.get("model")) for tool in tools), None)
