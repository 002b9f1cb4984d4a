"""Tells who issued a key from its shape, where that leaves no doubt."""

import base64
import re
from contextlib import suppress

OWN_PREFIX = "tg-"
TALLYGATE = "tallygate"
SIGN_IN_COOKIE = "tallygate_sign_in"
"""What a browser that is signed in to the dashboard holds in place of a key."""
AWS_SIGNATURE = "AWS4-"
"""How the `Authorization` of a request that an AWS SDK has signed begins."""
AWS_TOKEN_HEADER = "x-amz-security-token"
# A bare `sk-` says nothing: DeepSeek, Qwen, Moonshot and most gateways issue such keys too.
_SHAPES = {
    TALLYGATE: OWN_PREFIX,
    "anthropic": r"sk-ant-([a-z]+\d\d-|[\w-]{12})",
    "openai": r"sk-(proj|svcacct|admin)-[\w-]{8}|sk-[\w-]{20,}T3BlbkFJ",
    "openrouter": r"sk-or-v1-\w",
    "google": r"AIza[\w-]{30}|ya29\.[\w.-]{30}",
    "groq": r"gsk_[^\W_]{16}",
    "x-ai": r"xai-[^\W_]{16}",
    "perplexity": r"pplx-[^\W_]{16}",
    "cerebras": r"csk-[^\W_]{16}",
    "fireworks": r"fw_[^\W_]{16}",
    "aws": r"ABSK[\w+/]{16}|bedrock-api-key-",
    "together": r"tgp_v1_[\w-]{16}",
}
_ISSUERS = list(_SHAPES)
_ANY_SHAPE = re.compile("|".join(f"(?P<_{place}>{shape})" for place, shape in enumerate(_SHAPES.values())))
WHOLE_OWN_KEY = re.compile(OWN_PREFIX + "[0-9a-f]{48}")
"""Sure enough to look for in any text."""


def issuer_of(key: str) -> str | None:
    """A provider's name as the price table has it, or `TALLYGATE`."""
    found = _ANY_SHAPE.match(key)
    return _ISSUERS[int(found.lastgroup[1:])] if found and found.lastgroup else None


def access_key_in(signature: str) -> str:
    """An AWS SDK sends no bearer key over plain HTTP, but it does send the id of the access key that it signs with."""
    return signature.partition("Credential=")[2].partition("/")[0]


def key_in(header_value: str) -> str:
    """Without its scheme. Of HTTP Basic, which is how a browser sends a key, it is the password."""
    scheme, _, key = header_value.rpartition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(key).decode().partition(":")[2]
    return key
