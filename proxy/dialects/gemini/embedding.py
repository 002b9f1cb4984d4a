"""Gemini's `embedContent` and `batchEmbedContents`, and Vertex's `predict` for an embedding model."""

import re

from tallygate.proxy.dialects.gemini.api import MeteredGemini, field, method_of_model
from tallygate.proxy.dialects.gemini.contents import listed, texts_of
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects

_EMBEDS_TEXT = re.compile(r"(text|gemini).*embedding")


class GeminiEmbedding(MeteredGemini):
    operation = "embeddings"
    generates = False
    unread_list = "embeddings"

    def __init__(self, method: str, prompt_field: str) -> None:
        self._method = method
        self.prompt_field = prompt_field

    def match(self, method: str, path: str) -> PathFacts | None:
        found = method_of_model(method, path)
        if found is None or found[0] != self._method:
            return None
        # Pictures and much else are made with `predict` too.
        return found[1] if self._method != "predict" or _EMBEDS_TEXT.match(found[1].model or "") else None

    def builds_on_stored(self, body: Json) -> bool:
        return self.read_prompt(body).has_unseen_parts

    def asks_for_stream(self, body: Json) -> bool:
        return False

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def server_trims(self, body: Json) -> bool:
        return any(field(field(body, name), "autoTruncate") for name in ("parameters", "embedContentConfig"))

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        for item in listed(body.get("requests") or body.get("instances") or body):
            content = item.get("content")
            if type(content) is dict:
                texts = texts_of(content)
                prompt.has_unseen_parts |= len(texts) < len(listed(content.get("parts")))
                content = "\n".join(texts)
            prompt.add_inputs(content)
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        embeddings = (as_object(prediction.get("embeddings")) for prediction in as_objects(body.get("predictions")))
        statistics = [as_object(embedding.get("statistics")) for embedding in embeddings]
        reply.prompt_was_cut = any(holder.get("truncated") is True for holder in (body, *statistics))
        tokens = sum(as_count(field(each, "tokenCount")) or 0 for each in statistics)
        if tokens and reply.native_usage is None:
            reply.set_usage(as_object(body.get("metadata")) | {"promptTokenCount": tokens})
