"""Gemini's `usageMetadata`.

It has four counts that do not overlap: the prompt, what hosted tools added to it, the answers and the thoughts.
The cache is inside the prompt. A count of zero is left out.
"""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.usage.fields import KnownFields, count_unit, read_fields, unit_name
from tallygate.proxy.dialects.usage.openai import checked
from tallygate.proxy.wire_json import Json, as_count, as_objects, as_text

_PARTS_OF_TOTAL = ("promptTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
# Each list of tokens by modality, with the unit that a modality stands for there.
_DETAILS = {
    "promptTokensDetails": "input_{}",
    "promptTokenDetails": "input_{}",  # embeddings
    "toolUsePromptTokensDetails": "input_{}",
    "cacheTokensDetails": "cache_{}_read",
    "candidatesTokensDetails": "output_{}",
}
# The pages of a document are billed as pictures.
_MEDIA = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_PLAIN_MODALITIES = ("TEXT", "MODALITY_UNSPECIFIED", "")
_KNOWN_FIELDS: KnownFields = {
    **dict.fromkeys((*_PARTS_OF_TOTAL, "totalTokenCount", "cachedContentTokenCount")),
    **dict.fromkeys(f"{details}.tokenCount" for details in _DETAILS),
    **dict.fromkeys(("serviceTier", "trafficType")),  # the dialect reads them as the tier
    "billableCharacterCount": "input_characters",
}


def gemini_usage(native: Json) -> Usage | None:
    """None if it holds no count, as in the first events of a stream from Vertex."""
    prompt, from_tools, answers, thoughts = (as_count(native.get(name)) for name in _PARTS_OF_TOTAL)
    total = as_count(native.get("totalTokenCount"))
    units, terms = read_fields(native, _KNOWN_FIELDS)
    if (prompt, from_tools, answers, thoughts, total) == (None,) * 5 and not units:
        return None
    _count_media(native, units)
    usage = Usage(
        prompt=None if prompt is None else prompt + (from_tools or 0),
        completion=(answers or 0) + (thoughts or 0),
        cache_read=as_count(native.get("cachedContentTokenCount")),
        reasoning=thoughts,
        terms=tuple(terms),
    )
    gap = total - (usage.prompt or 0) - (usage.completion or 0) if total else 0
    if gap < 0:
        usage.consistent = False
    elif gap and prompt is None:
        usage.prompt, usage.is_only_total = gap, not usage.completion
        usage.completion = usage.completion or None
    elif gap:
        units["unexplained.totalTokenCount"] = gap
    usage.extra_units = units or None
    return checked(usage)


def tier_in(native: Json) -> str | None:
    """The Gemini API has a `serviceTier`, and Vertex a `trafficType` such as `ON_DEMAND_FLEX`."""
    for name in ("trafficType", "serviceTier"):
        tier = as_text(native.get(name)).lower().removeprefix("on_demand_").removeprefix("service_tier_")
        if tier and not tier.endswith("unspecified"):
            return tier
    return None


def _count_media(native: Json, units: dict[str, int]) -> None:
    for details, unit in _DETAILS.items():
        for entry in as_objects(native.get(details)):
            modality, tokens = as_text(entry.get("modality")), as_count(entry.get("tokenCount"))
            if tokens and modality not in _PLAIN_MODALITIES:
                name = unit.format(_MEDIA[modality]) if modality in _MEDIA else f"{details}.{modality}"
                count_unit(units, unit_name(name), tokens)
