"""The keys that the proxy holds for its upstreams."""

from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from multidict import CIMultiDict

from tallygate.accounting.errors import UserError
from tallygate.proxy.dialects import KEY_HEADERS
from tallygate.proxy.key_shapes import AWS_TOKEN_HEADER
from tallygate.proxy.settings import UpstreamSettings


def read_key(name: str, settings: UpstreamSettings, environment: Mapping[str, str]) -> str | None:
    if settings.api_key_env is None:
        return None
    key = environment.get(settings.api_key_env, "").strip()
    if not key:
        raise UserError(
            f"{settings.api_key_env} is not set; export it, or take api_key_env out of upstream {name!r} "
            "to pass on each caller's own key"
        )
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{settings.api_key_env} holds a character that no key has; copy the key again")
    return key


def without_keys(query: str, parameters: Sequence[str]) -> str:
    """The rest of the query keeps its spelling."""
    return "&".join(part for part in query.split("&") if unquote(part.partition("=")[0]) not in parameters)


def drop_keys(headers: CIMultiDict[str]) -> None:
    for name in KEY_HEADERS:
        headers.popall(name, None)
    headers.popall(AWS_TOKEN_HEADER, None)


def put_key(headers: CIMultiDict[str], header: str, key: str) -> None:
    """In place of whatever key the caller sent."""
    drop_keys(headers)
    headers[header] = f"Bearer {key}" if header == "authorization" else key
