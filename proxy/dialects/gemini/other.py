"""The rest of Google's API: models, files, caches, batches, pictures. It passes through as any other path does."""

import re
from urllib.parse import unquote

from tallygate.accounting.storable import label
from tallygate.proxy.dialects.gemini.api import OPENING, VERSION, GeminiApi, bare_name, method_of_model
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json

_ANY_PATH = re.compile(rf"{OPENING}(?P<rest>/(?:(?:upload|download)/)?{VERSION}/(?!openai/|chat/)[^=&]+)")
# Under /v1, only these are surely not OpenAI's.
_OWN_UNDER_V1 = re.compile(r"/v1/(projects/[^/]+/locations/|publishers/|cachedContents|tunedModels|fileSearchStores)")
_ONE_MODEL = re.compile(r".*/models/([^/:]+)")
_FREE = re.compile(r"(:(countTokens|computeTokens|cancel|fetchPredictOperation)|/(files|fileSearchStores))$")
# What these cost is in neither the request nor the reply, so no cap can hold it.
_BATCH_METHODS = ("batchGenerateContent", "asyncBatchEmbedContent")


class GeminiOther(GeminiApi, Other):
    name = "other"

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = self.match_shared(method, path)
        if facts is None or not facts.rest.startswith("/v1/"):
            return facts
        return facts if _OWN_UNDER_V1.match(facts.rest) or method_of_model(method, path) else None

    def match_shared(self, method: str, path: str) -> PathFacts | None:
        if found := method_of_model(method, path):
            name, facts = found
            return facts._replace(model=None, describes_model=facts.model) if name in _BATCH_METHODS else facts
        whole = _ANY_PATH.fullmatch(path)
        if whole is None:
            return None
        model = _ONE_MODEL.fullmatch(whole["rest"])
        return PathFacts(whole["rest"], has_own_version=True, describes_model=model and label(unquote(model[1])))

    def model_of(self, body: Json, path: PathFacts) -> str | None:
        named = label(body.get("model"))
        return path.model or (named and bare_name(named))

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        return method == "POST" and not _FREE.search(path)

    def ids_held(self, reply: Reply, path: PathFacts, body: Json) -> tuple[str, ...]:
        return ()
