"""What all of Bedrock's endpoints share: paths, model names, reply headers and errors."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.framing.event_stream import EventStream
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import whole_text
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.bedrock import bedrock_usage, guardrail_units
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_text

OPENING = r"(?:/+v1)?/*"
_ACTION_OF_MODEL = re.compile(rf"{OPENING}(?P<rest>/model/(?P<model>.+)/(?P<action>[a-z-]+))")
# These two kinds of ARN only spell a model's id at length. Any other names something of the customer's own.
_ARN_OF_PUBLIC_MODEL = re.compile(r"arn:[^/]*:(?:foundation-model|inference-profile)/")
_ARN_OF_CUSTOM_MODEL = re.compile(r":(?:custom|imported|provisioned)-model")
_COUNT_HEADERS = {
    "x-amzn-bedrock-input-token-count": "inputTokenCount",
    "x-amzn-bedrock-output-token-count": "outputTokenCount",
    "x-amzn-bedrock-cache-read-input-token-count": "cacheReadInputTokenCount",
    "x-amzn-bedrock-cache-write-input-token-count": "cacheWriteInputTokenCount",
}
_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    500: "InternalServerException",
    504: "ModelTimeoutException",
}
_OUT_OF_QUOTA = "ServiceQuotaExceededException"


class BedrockApi(Dialect):
    name = "bedrock"
    path_end = ""
    own_provider = "aws"
    is_native = True
    framing = EventStream()
    actions: tuple[str, ...] = ()
    """What follows the model in its paths."""

    def match(self, method: str, path: str) -> PathFacts | None:
        found = _ACTION_OF_MODEL.fullmatch(path) if method == "POST" else None
        if found is None or found["action"] not in self.actions:
            return None
        model = model_id(unquote(found["model"]))
        return PathFacts(found["rest"], has_own_version=True, model=model, streams=found["action"].endswith("stream"))

    def model_of(self, body: Json, path: PathFacts) -> str | None:
        return path.model

    def models_named_in(self, body: Json) -> list[str]:
        return []  # the path alone decides

    def path_for_model(self, path: PathFacts, model: str) -> PathFacts:
        return path._replace(rest=path_of(model, path.rest.rpartition("/")[2]), model=model_id(model))

    def is_served_at(self, provider: str | None, base_path: str, models: Sequence[str]) -> bool:
        return False  # Bedrock serves it beside OpenAI's, and not in its place

    def may_be_spoken_by(self, provider: str | None) -> bool:
        return provider in (None, "local", self.own_provider)

    def asks_for_stream(self, body: Json) -> bool:
        return False

    def asks_for_cache(self, raw: bytes) -> bool:
        return b'"cachePoint"' in raw or b'"cache_control"' in raw

    def system_text(self, body: Json) -> str:
        return whole_text(body.get("system"))

    def read_headers(self, headers: Mapping[str, str], reply: Reply) -> None:
        reply.error_code = label(headers.get("x-amzn-errortype", "").partition(":")[0])
        reply.service_tier = label(headers.get("x-amzn-bedrock-service-tier"))
        note_latency(headers.get("x-amzn-bedrock-performanceconfig-latency"), reply)
        counts = {field: as_count(headers[name]) for name, field in _COUNT_HEADERS.items() if name in headers}
        reply.hosts_counts = counts
        reply.set_usage(counts)

    def read_error(self, body: Json | None, reply: Reply) -> None:
        reply.error_code = reply.error_code or label(as_text((body or {}).get("__type")).rpartition("#")[2])
        super().read_error(body, reply)
        if reply.error_code == _OUT_OF_QUOTA or "per day" in (reply.error_message or ""):
            reply.is_out_of_quota = True

    def read_usage(self, native: Json) -> Usage | None:
        return bedrock_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        return with_bedrocks_own(super().usage_of(reply, path, body), reply, path, body)

    def word_error(self, refusal: Refusal) -> Json:
        return {"__type": _error_type(refusal), "message": refusal.message, "reason": refusal.code}

    def error_headers(self, refusal: Refusal) -> Mapping[str, str]:
        return {"x-amzn-ErrorType": _error_type(refusal)}


def model_id(name: str) -> str | None:
    """Prices go by the whole id: `us.` and `global.` before the same model cost different amounts."""
    public = _ARN_OF_PUBLIC_MODEL.match(name)
    return label(name[public.end() :] if public else name)


def path_of(model: str, action: str) -> str:
    return f"/model/{quote(model, safe='')}/{action}"


def note_latency(latency: object, reply: Reply) -> None:
    """Faster inference has its own prices, whatever the service tier."""
    if type(latency) is str and latency not in ("", "standard"):
        reply.note_beside_usage("speed", f"latency-{latency}")


def note_guardrail(trace: object, reply: Reply) -> None:
    for unit, quantity in guardrail_units(trace).items():
        reply.saw(unit, quantity)


def with_bedrocks_own(usage: Usage | None, reply: Reply, path: str, body: Json) -> Usage | None:
    """Adds what bears on the bill whichever the model."""
    is_guarded = body.get("guardrailConfig") or reply.is_guarded
    if is_guarded and not any(unit.startswith("guardrail.") for unit in reply.seen_units or ()):
        usage = usage or Usage()
        usage.add_units({"guardrail": 1})  # it has a fee, and only its trace would say for what
    if usage and _ARN_OF_CUSTOM_MODEL.search(unquote(path)):
        usage.terms += ("tier:custom",)  # its ARN may hold its base model's name, whose price need not hold
    return usage


def _error_type(refusal: Refusal) -> str:
    if refusal.code == "insufficient_quota":
        return _OUT_OF_QUOTA
    usual = "ServiceUnavailableException" if refusal.status >= 500 else "ValidationException"
    return _ERROR_TYPES.get(refusal.status, usual)
