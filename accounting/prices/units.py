"""The things that a call can be billed for, and how they contain one another.

A unit that is not named here is something that a provider reported and we have no rule for. It keeps the provider's
name, and is left out of the cost until the config gives it a rate.
"""

import re

from tallygate.accounting.call import Call

MILLION = 1_000_000
# Each part of the tokens, with the wholes that contain it. A part comes before any part that contains it.
PARTS = {
    "cache_audio_read": ("cache_read", "input_audio", "input"),
    "cache_image_read": ("cache_read", "input_image", "input"),
    "cache_video_read": ("cache_read", "input_video", "input"),
    "cache_write_1h": ("cache_write", "input"),
    "cache_write_12h": ("cache_write", "input"),
    "cache_read": ("input",),
    "cache_write": ("input",),
    "input_audio": ("input",),
    "input_image": ("input",),
    "input_video": ("input",),
    "output_audio": ("output",),
    "output_image": ("output",),
    "output_video": ("output",),
    "reasoning": ("output",),
    "annotated_page": ("page",),
}
# Providers bill these like the rest of their whole, unless they name a rate. Any other part has a dearer rate of its
# own, so a cost that lacks that rate is too low.
USUALLY_AS_THEIR_WHOLE = frozenset({"cache_read", "cache_write", "reasoning", "input_image", "cache_image_read"})
# Every call has these, and most prices charge nothing for them.
FEES = frozenset({"call", "tool_call"})
# Another measure of the same work, with the tokens that would measure it. A price uses one or the other.
MEASURED_TWO_WAYS = {
    "audio_seconds": "input_audio",
    "image": "output_image",
    "input_characters": "input",
}
CACHE_UNITS = frozenset(unit for unit in PARTS if unit.startswith("cache_"))

_DETAIL_OF_INPUT = re.compile(r"(prompt|input)_?tokens?_?details\.", re.IGNORECASE)
_DETAIL_OF_OUTPUT = re.compile(r"(completion|output|candidates)_?tokens?_?details\.", re.IGNORECASE)


def wholes_of(unit: str) -> tuple[str, ...]:
    """A count that a provider lists among the details of its input or output is a part of that."""
    if unit in PARTS:
        return PARTS[unit]
    if _DETAIL_OF_INPUT.match(unit):
        return ("input",)
    return ("output",) if _DETAIL_OF_OUTPUT.match(unit) else ()


def is_tokens(unit: str) -> bool:
    return unit in ("input", "output") or wholes_of(unit)[-1:] in (("input",), ("output",)) or "token" in unit.lower()


def is_term(name: str) -> bool:
    """Among what is left out of a cost, a term such as `region:us` needs a multiplier, and a unit needs a rate."""
    return name.startswith(("region:", "tier:", "completion_window:"))


def usual_per(unit: str) -> int:
    """How many of a unit a rate is for, unless the config says."""
    return MILLION if is_tokens(unit) or unit == "input_characters" else 1


def units_of(call: Call) -> dict[str, int]:
    units = {}
    if call.total_tokens is not None:
        units["input"] = call.prompt_tokens or 0
        if call.cache_read_tokens:
            units["cache_read"] = call.cache_read_tokens
        if call.cache_write_tokens:
            units["cache_write"] = call.cache_write_tokens
        units["output"] = call.completion_tokens or 0
        if call.reasoning_tokens:
            units["reasoning"] = call.reasoning_tokens
    if call.extra_units:
        units.update(call.extra_units)
    units["call"] = 1
    units["tool_call"] = call.tool_calls
    return units
