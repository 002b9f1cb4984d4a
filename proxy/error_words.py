"""Makes an error's message fit to keep: short, and without the keys that providers quote when they refuse one."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import parse_qsl

from tallygate.accounting.storable import clean
from tallygate.proxy.dialects import KEY_HEADERS
from tallygate.proxy.upstream.attempt import Attempt, Ending

_KEPT_CHARACTERS = 400
# More is searched than is kept, so that a secret which the cut would split is still found whole.
_SEARCHED_CHARACTERS = 4000
_SHORTEST_SECRET = 6
_BLANK = "[redacted]"
_LOOKS_LIKE_A_KEY = re.compile(
    r"\b(?:sk|tg|xai|gsk|pplx)[-_][\w*.-]{8,}|\b(?:AIza|ya29\.)[\w.-]{20,}|\S*\*{4,}\S*|\bBearer \S{16,}"
    r"|(?<=x-amz-security-token:)\S+"
)
_NAMES_A_SECRET = re.compile("key|token|secret|sig|code", re.IGNORECASE)
# Servers that validate with pydantic repeat the request in their message.
_ECHOED_REQUEST = re.compile(r"""(['"]input['"]: |input_value=).*""", re.DOTALL)


def kept_message(attempt: Attempt, ending: Ending, redact: Callable[[str], str]) -> str | None:
    """The provider's words if it had any, else our own."""
    return fit_to_keep(ending.reply.error_message or ending.error_message or "", _secrets(attempt), redact)


def fit_to_keep(message: str, secrets: Sequence[str], redact: Callable[[str], str]) -> str | None:
    message = message[:_SEARCHED_CHARACTERS]
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, _BLANK)
    message = _ECHOED_REQUEST.sub(r"\1…", _LOOKS_LIKE_A_KEY.sub(_BLANK, message))
    message = " ".join(redact(clean(message)).split())
    if len(message) > _KEPT_CHARACTERS:
        message = message[: _KEPT_CHARACTERS - 1] + "…"
    return message or None


def _secrets(attempt: Attempt) -> list[str]:
    incoming, upstream = attempt.request.incoming, attempt.upstream
    secrets = [incoming.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
    query = f"{incoming.query}&{upstream.base_url.raw_query_string}" if upstream else incoming.query
    secrets += [value for name, value in parse_qsl(query) if _NAMES_A_SECRET.search(name)]
    return [*secrets, upstream.key] if upstream and upstream.key else secrets
