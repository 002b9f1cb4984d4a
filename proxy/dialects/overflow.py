"""What providers do with a request that is too long, whichever API it is in."""

import re

from tallygate.proxy.wire_json import Json, as_objects

# As in claude-sonnet-4-5-20250929, claude-4.5-sonnet and claude-opus-5. A date is no minor version.
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(?P<major>\d{1,2})(?!\d)(?:[-.](?P<minor>\d{1,2})(?!\d))?")
_LARGEST_WINDOW_THAT_OPENROUTER_COMPRESSES = 8192


def stops_at_window(provider: str | None, model: str) -> bool:
    """Whether a prompt that fits is taken, however large the output cap."""
    if provider == "openrouter":  # it adds the two up itself, for every model
        return False
    name = model.lower()
    if version := _CLAUDE_VERSION.search(name):
        return (int(version["major"]), int(version["minor"] or 0)) >= (4, 5)
    return "gemini-" in name  # its window is for the input alone


def asks_for_compression(body: Json) -> bool | None:
    """Whether a request wants OpenRouter to cut the middle out of a long prompt. None if it does not say."""
    for plugin in as_objects(body.get("plugins")):
        if plugin.get("id") == "context-compression":
            return plugin.get("enabled") is not False
    return None if body.get("transforms") is None else bool(body["transforms"])


def compresses_unasked(body: Json, provider: str | None, window: int) -> bool:
    is_small = window <= _LARGEST_WINDOW_THAT_OPENROUTER_COMPRESSES
    return provider == "openrouter" and is_small and asks_for_compression(body) is None
