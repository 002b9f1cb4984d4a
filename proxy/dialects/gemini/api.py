"""What all of Gemini's endpoints share: paths, keys, hosts and errors."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.gemini import gemini_usage, tier_in
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text

# The SDK adds a version to its base URL, which may end in one already.
OPENING = r"(?:/+v1(?:beta)?(?=/+(?:v1|upload/|download/)))?/*"
VERSION = r"v1(?:(?:alpha|beta)\d?)?"
_METHOD_OF_MODEL = re.compile(
    rf"{OPENING}(?P<rest>/(?P<version>{VERSION})/(?P<place>projects/[^/]+/locations/[^/]+/)?"
    r"(?P<publisher>publishers/[^/]+/)?(?P<collection>models|tunedModels|endpoints)/(?P<name>[^:=&]+?)"
    r"(?::|%3[Aa])(?P<method>[A-Za-z]+))"
)
_ON_VERTEX = re.compile(r"/[^/]+/(projects|publishers|endpoints)/")
_LOCATION = re.compile(r"/locations/([^/]+)/")
# Vertex charges more for some newer models outside its global endpoint, and the price table does not say which.
_ONE_PRICE_EVERYWHERE = re.compile(r"/models/(gemini-[12]\.|gemini-embedding-001|text-)")
_TUNED = ("tunedModels/", "endpoints/")
_GEMINI_API_HOST = "generativelanguage.googleapis.com"
_OAUTH_PREFIX = "ya29."
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)s")
_ERROR_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiApi(Dialect):
    name = "gemini"
    key_header = "x-goog-api-key"
    key_parameters = ("key", "access_token")
    own_provider = "google"
    is_native = True
    usage_field = "usageMetadata"

    def model_of(self, body: Json, path: PathFacts) -> str | None:
        return path.model

    def models_named_in(self, body: Json) -> list[str]:
        holders = [body, *as_objects(body.get("requests"))]
        return [bare_name(model) for holder in holders for model in Dialect.models_named_in(self, holder)]

    def fields_for_model(self, body: Json, model: str) -> Json:
        return {"model": None} if "model" in body else {}  # the path says it

    def path_for_model(self, path: PathFacts, model: str) -> PathFacts:
        found = _METHOD_OF_MODEL.fullmatch(path.rest)
        if found is None:
            return path
        model = bare_name(model)
        resource = quote(model if model.startswith(_TUNED) else f"models/{model}", safe="/@")
        if _ON_VERTEX.match(path.rest) and not model.startswith(_TUNED):
            resource = f"publishers/google/{resource}"
        rest = f"/{found['version']}/{found['place'] or ''}{resource}:{found['method']}"
        return path._replace(rest=rest, model=model)

    def is_served_at(self, provider: str | None, base_path: str, models: Sequence[str]) -> bool:
        return False  # Google serves it beside OpenAI's, and not in its place

    def may_be_spoken_by(self, provider: str | None) -> bool:
        return provider in (None, "local", self.own_provider)

    def may_be_served_at(self, provider: str | None, host: str, path: PathFacts) -> bool:
        if host == _GEMINI_API_HOST or is_vertex_host(host):
            return is_vertex_host(host) == bool(_ON_VERTEX.match(path.rest))
        return self.may_be_spoken_by(provider)

    def key_header_for(self, key: str) -> str:
        return "authorization" if key.startswith(_OAUTH_PREFIX) else self.key_header

    def read_error(self, body: Json | None, reply: Reply) -> None:
        error = (body or {}).get("error") or body
        reply.error_code = reply.error_code or label(as_object(error).get("status"))
        reply.fail(error)
        for detail in as_objects(as_object(error).get("details")):
            if delay := _DURATION.fullmatch(as_text(detail.get("retryDelay"))):
                reply.retry_after = float(delay[1])
            if any("PerDay" in as_text(quota.get("quotaId")) for quota in as_objects(detail.get("violations"))):
                reply.is_out_of_quota = True

    def word_error(self, refusal: Refusal) -> Json:
        status = _ERROR_STATUSES.get(refusal.status, "INTERNAL" if refusal.status >= 500 else "INVALID_ARGUMENT")
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": refusal.code, "domain": "tallygate"}]
        if seconds := refusal.headers.get("Retry-After"):
            details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"})
        return {"error": {"code": refusal.status, "message": refusal.message, "status": status, "details": details}}


class MeteredGemini(GeminiApi):
    """An endpoint whose replies have a `usageMetadata`."""

    def read_reply(self, body: Json, reply: Reply) -> None:
        reply.identify({name: value for name, value in body.items() if name != self.usage_field})
        reply.model = label(bare_name(as_text(body.get("modelVersion")))) or reply.model
        reply.response_id = label(body.get("responseId")) or reply.response_id
        native = as_object(body.get("usageMetadata"))
        reply.service_tier = label(tier_in(native)) or reply.service_tier
        if "promptTokenCount" in native or gemini_usage(native):
            reply.set_usage(native)
        if body.get("error"):
            self.read_error(body, reply)

    def read_usage(self, native: Json) -> Usage | None:
        return gemini_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        usage = super().usage_of(reply, path, body)
        if terms := _terms_of_path(path):
            usage = usage or Usage()
            usage.terms += terms
        return usage


def method_of_model(method: str, path: str) -> tuple[str, PathFacts] | None:
    """Of a path such as `/v1beta/models/NAME:generateContent`."""
    found = _METHOD_OF_MODEL.fullmatch(path) if method == "POST" else None
    if found is None:
        return None
    model = label(unquote(f"{found['collection']}/{found['name']}").removeprefix("models/"))
    return found["method"], PathFacts(found["rest"], has_own_version=True, model=model)


def bare_name(model: str) -> str:
    """A model's resource name has its project, publisher and so on before it."""
    return model.rpartition("models/")[2] or model


def is_vertex_host(host: str) -> bool:
    return "aiplatform." in host and host.endswith(".googleapis.com")


def field(holder: Any, name: str) -> Any:
    """A request may spell each field in camel case or with underscores, and the SDK mixes the two."""
    holder = as_object(holder)
    return holder[name] if name in holder else holder.get(_with_underscores(name))


@lru_cache(maxsize=128)
def _with_underscores(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def _terms_of_path(path: str) -> tuple[str, ...]:
    if "/endpoints/" in path:  # the reply may name the model that was tuned, whose price need not hold
        return ("tier:tuned",)
    location = _LOCATION.search(path)
    if location is None or location[1] == "global" or _ONE_PRICE_EVERYWHERE.search(path):
        return ()
    return (f"region:{label(location[1].lower())}",)
