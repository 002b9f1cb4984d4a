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


def openrouter_compresses(body: Json, provider: str | None, window: int) -> bool:
    """It cuts the middle out of a prompt if asked to, and for small windows unless asked not to."""
    for plugin in as_objects(body.get("plugins")):
        if plugin.get("id") == "context-compression":
            return plugin.get("enabled") is not False
    if body.get("transforms") is not None:
        return bool(body["transforms"])
    return provider == "openrouter" and window <= _LARGEST_WINDOW_THAT_OPENROUTER_COMPRESSES
