"""Tells a program on this machine from a web page that the user's browser happens to have open."""

from collections.abc import Collection, Mapping


def host_name(headers: Mapping[str, str]) -> str:
    host = headers.get("host", "localhost").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def is_from_another_site(headers: Mapping[str, str], allowed_origins: Collection[str]) -> bool:
    """Browsers set these two headers, and a page cannot forge them."""
    if (origin := headers.get("origin")) is None:
        return headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_own = origin.partition("://")[2].lower() == headers.get("host", "").lower()
    return not (is_own or headers.get("sec-fetch-site") == "same-origin" or origin in allowed_origins)
