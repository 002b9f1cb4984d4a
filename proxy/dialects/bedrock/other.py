"""The rest of Bedrock's runtime: models that write no text, guardrails, counting tokens, and asynchronous work."""

import re

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.bedrock.api import OPENING, BedrockApi, model_id, note_guardrail
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_object, as_text

_MAKES_NO_TEXT = re.compile(r"nova-canvas|image-generator|stability\.|rerank")
_WITHOUT_MODEL = re.compile(rf"{OPENING}(?P<rest>/(guardrail/.+/apply|guardrail-checks/invoke|async-invoke(/.+)?))")


class BedrockEmbedding(BedrockApi):
    actions = ("invoke",)
    operation = "embeddings"
    prompt_field = "texts"
    generates = False

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = super().match(method, path)
        return facts if facts and "embed" in (facts.model or "") else None

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def server_trims(self, body: Json) -> bool:
        """Titan alone never cuts an input. The others do unless they are told not to."""
        mode = body.get("truncate") or _novas_text(body).get("truncationMode")
        return "inputText" not in body and mode != "NONE"

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt(has_unseen_parts=bool(body.get("inputImage") or body.get("images")))
        prompt.add_inputs(body.get("texts") or body.get("inputText") or _novas_text(body).get("value"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        if reply.native_usage is None and body.get("inputTextTokenCount"):
            reply.set_usage({"inputTokenCount": body["inputTextTokenCount"]})

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        usage = super().usage_of(reply, path, body)
        if self.read_prompt(body).has_unseen_parts:  # pictures, sound and video are not billed by the token
            usage = usage or Usage()
            usage.add_units({"embedded_media": 1})
        if usage and usage.prompt is not None:
            usage.completion = usage.completion or 0
        return usage


class BedrockOther(BedrockApi):
    name = "other"
    actions = ("invoke", "count-tokens")
    operation = "other"
    generates = False

    def match(self, method: str, path: str) -> PathFacts | None:
        if found := _WITHOUT_MODEL.fullmatch(path):
            return PathFacts(found["rest"], has_own_version=True)
        facts = super().match(method, path)
        is_ours = facts and (path.endswith("/count-tokens") or _MAKES_NO_TEXT.search(facts.model or ""))
        return facts if is_ours else None

    def model_of(self, body: Json, path: PathFacts) -> str | None:
        return path.model or model_id(as_text(body.get("modelId")))

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        return method == "POST" and not path.endswith("/count-tokens")

    def read_reply(self, body: Json, reply: Reply) -> None:
        note_guardrail({"usage": body.get("usage")}, reply)
        if type(body.get("images")) is list and body["images"]:
            reply.saw("image", len(body["images"]))


def _novas_text(body: Json) -> Json:
    return as_object(as_object(body.get("singleEmbeddingParams")).get("text"))
