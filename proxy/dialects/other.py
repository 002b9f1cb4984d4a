"""Every other path: models, files, images, audio, rerank. They pass through, and are metered if they report usage."""

import re
from urllib.parse import unquote

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects import held_ids
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts, openai_style
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage import media
from tallygate.proxy.wire_json import Json

# These name a model, or show a stored object's usage, and run nothing.
_FREE = re.compile(r"/(count_tokens|input_tokens|tokenize|detokenize|cancel|assistants(/[^/]+)?|completions/[^/]+)/?$")
# These store things. Any other POST may run a model, even if it names none.
_STORAGE = re.compile(
    r"/(files|uploads|vector_stores|conversations|containers|moderations|(threads|evals)(?!.*/runs))\b"
)
_DOWNLOAD = re.compile(r"/(content|results)/?$")
_ONE_MODEL = re.compile(r"/models/(.+?)/?")


class Other(Dialect):
    name = "other"
    path_end = ""
    operation = "other"
    generates = False
    known_beside_usage = media.KNOWN_BESIDE_USAGE

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = openai_style(path)
        if facts is None:
            return None
        one_model = _ONE_MODEL.fullmatch(facts.rest)
        return facts._replace(
            stored_id=held_ids.id_in_path(facts.rest),
            shows_ids=method == "GET" and held_ids.keeps_things(facts.rest) and not _DOWNLOAD.search(facts.rest),
            lists_models=(method, facts.rest) == ("GET", "/models"),
            describes_model=label(unquote(one_model[1])) if one_model else None,
        )

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        if method != "POST" or _FREE.search(path):
            return False
        return model is not None or not _STORAGE.search(path)

    def ids_used_by(self, body: Json) -> list[str]:
        return held_ids.ids_named_in(body)

    def read_ids(self, body: Json, reply: Reply) -> None:
        reply.note_ids([*held_ids.ids_of(body), *held_ids.ids_of(body.get("data")), *held_ids.ids_named_in(body)])

    def ids_held(self, reply: Reply, path: PathFacts, body: Json) -> tuple[str, ...]:
        return super().ids_held(reply, path, body) if held_ids.keeps_things(path.rest) else ()

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        self.read_ids(body, reply)
        if body.get("usage") or reply.native_usage is None:
            reply.set_usage(media.whole_usage(body))
        media.count_pictures(body, reply)

    def read_usage(self, native: Json) -> Usage | None:
        return media.media_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        return media.by_endpoint(super().usage_of(reply, path, body), reply.native_usage or {}, path, body)
