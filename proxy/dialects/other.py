"""Every other path: models, files, images, audio, rerank. They pass through, and are metered if they report usage."""

import math
import re

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts, openai_style
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_object, as_text

# These name a model, or show a stored object's usage, and run nothing.
_FREE = re.compile(r"/(count_tokens|input_tokens|tokenize|detokenize|cancel|assistants(/[^/]+)?|completions/[^/]+)/?$")
# These store things. Any other POST may run a model, even if it names none.
_STORAGE = re.compile(
    r"/(files|uploads|vector_stores|conversations|containers|moderations|(threads|evals)(?!.*/runs))\b"
)


class Other(Dialect):
    name = "other"
    path_end = ""
    operation = "other"
    generates = False

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = openai_style(path)
        return facts and facts._replace(lists_models=(method, facts.rest) == ("GET", "/models"))

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        if method != "POST" or _FREE.search(path):
            return False
        return model is not None or not _STORAGE.search(path)

    def units_in_request(self, path: str, body: Json) -> dict[str, int] | None:
        if path.endswith("/audio/speech"):
            return {"input_characters": len(as_text(body.get("input")))}
        return None

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        if reply.native_usage is None:
            reply.set_usage(as_object(body.get("meta")).get("tokens"))  # rerankers in Cohere's style

    def read_usage(self, native: Json) -> Usage | None:
        seconds = native.get("seconds")
        if type(seconds) is float and math.isfinite(seconds):
            seconds = math.ceil(seconds)
        if native.get("type") == "duration" and (count := as_count(seconds)) is not None:
            return Usage(extra_units={"audio_seconds": count})
        return super().read_usage(native)
