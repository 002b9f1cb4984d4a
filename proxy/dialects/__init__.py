"""One module for each API. A dialect reads requests, replies and stream events, and words errors. It does no I/O."""

from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.completions import Completions
from tallygate.proxy.dialects.embeddings import Embeddings
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.responses import Responses

RESPONSES, MESSAGES, OTHER = Responses(), Messages(), Other()
# Chat comes before completions, whose path is the end of its own.
DIALECTS: tuple[Dialect, ...] = (Chat(), Completions(), Embeddings(), RESPONSES, MESSAGES)


def dialect_for(method: str, path: str) -> Dialect:
    # The Assistants API has a /threads/ID/messages that is not Anthropic's.
    if method != "POST" or "/threads/" in path:
        return OTHER
    path = path.rstrip("/")
    return next((dialect for dialect in DIALECTS if path.endswith(dialect.path_end)), OTHER)
