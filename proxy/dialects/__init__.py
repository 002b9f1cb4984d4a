"""One module for each API. A dialect owns all of its API: paths, key header, requests, replies, framing and errors.

To add one, subclass `base.Dialect` in a new file and list it in `DIALECTS`. Whatever the API, a request is read into
a `prompt.Prompt` and a reply into a `reply.Reply`. Nothing here does I/O.
"""

from collections.abc import Collection, Mapping, Sequence

from tallygate.proxy.dialects.anthropic_batches import AnthropicBatches
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.bedrock.converse import Converse
from tallygate.proxy.dialects.bedrock.invoke import Invoke
from tallygate.proxy.dialects.bedrock.other import BedrockEmbedding, BedrockOther
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.completions import Completions
from tallygate.proxy.dialects.embeddings import Embeddings
from tallygate.proxy.dialects.gemini.embedding import GeminiEmbedding
from tallygate.proxy.dialects.gemini.generating import GeminiGenerating
from tallygate.proxy.dialects.gemini.other import GeminiOther
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.ollama import OllamaChat, OllamaEmbedding, OllamaGenerate, OllamaManaging
from tallygate.proxy.dialects.openai_batches import OpenAIBatches
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.paths import AZURE_KEY_HEADER
from tallygate.proxy.dialects.responses import Responses, StoredResponse
from tallygate.proxy.dialects.sockets.realtime import Realtime

# The first that matches a path takes it. So chat comes before completions, whose path is the end of its own.
DIALECTS: list[Dialect] = [
    OllamaEmbedding("/api/embed", "input"),
    OllamaEmbedding("/api/embeddings", "prompt"),
    OllamaGenerate(),
    OllamaChat(),
    OllamaManaging(),
    Chat(),
    Completions(),
    Embeddings(),
    Responses(),
    Messages(),
    StoredResponse(),
    GeminiEmbedding("embedContent", "content"),
    GeminiEmbedding("batchEmbedContents", "requests"),
    GeminiEmbedding("predict", "instances"),
    GeminiGenerating(),
    GeminiOther(),
    BedrockEmbedding(),
    BedrockOther(),
    Converse(),
    Invoke(),
    Realtime(),
    OpenAIBatches(),
    AnthropicBatches(),
    Other(),
]
# Every header in which a caller may send a key.
KEY_HEADERS: list[str] = list(dict.fromkeys([*(dialect.key_header for dialect in DIALECTS), AZURE_KEY_HEADER]))
# Each header that some API requires, with the first API that does.
_TELLING_HEADERS: dict[str, Dialect] = {}


def _list_telling_headers() -> None:
    _TELLING_HEADERS.clear()
    for dialect in DIALECTS:
        for name in dialect.required_headers:
            _TELLING_HEADERS.setdefault(name, dialect)


_list_telling_headers()


def register(dialect: Dialect) -> None:
    """Adds an API that is defined outside this package. Call it before the first request."""
    DIALECTS.insert(0, dialect)
    _list_telling_headers()
    if dialect.key_header not in KEY_HEADERS:
        KEY_HEADERS.append(dialect.key_header)


def dialect_named(name: str) -> Dialect:
    """Of several that share a name, the last is the most general."""
    return next(dialect for dialect in reversed(DIALECTS) if dialect.name == name)


def dialect_shown_by(headers: Mapping[str, str], key_headers: Collection[str] = ()) -> Dialect | None:
    """The API that a request's headers give away. Paths such as `/v1/models` are shared by several.

    `key_headers` are those that hold a key. One that only a single provider uses gives its API away too.
    """
    for name, dialect in _TELLING_HEADERS.items():
        if name in headers:
            return dialect
    for dialect in DIALECTS if key_headers else ():
        if dialect.own_provider and not dialect.is_native and set(key_headers) == {dialect.key_header}:
            return dialect
    return None


def dialect_served_at(provider: str | None, base_path: str, models: Sequence[str] = ()) -> Dialect:
    """The API of an upstream's files and model list. Given the globs of its `models`, this is only a guess."""
    return next((dialect for dialect in DIALECTS if dialect.is_served_at(provider, base_path, models)), DIALECTS[-1])
