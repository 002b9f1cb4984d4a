"""OpenTelemetry's GenAI names, shared by spans and metrics. They are still changing, so they are strings."""

from tallygate.accounting.call import Call
from tallygate.proxy.upstream.attempt import Finished

_PROVIDER_NAMES = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "moonshotai": "moonshot_ai",
    "x-ai": "x_ai",
}


def identity(finished: Finished) -> dict[str, str | int]:
    """What was asked of whom."""
    call, upstream = finished.call, finished.attempt.upstream
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": finished.attempt.request.dialect.operation,
        "gen_ai.provider.name": _PROVIDER_NAMES.get(call.provider or "") or call.provider or call.upstream or "none",
        "tallygate.kind": call.kind,
    }
    if call.request_model:
        attributes["gen_ai.request.model"] = call.request_model
    if upstream:
        attributes["server.address"] = upstream.base_url.host or ""
        attributes["server.port"] = upstream.base_url.port or 0
    return attributes


def error_type(call: Call) -> str | None:
    """One of a few values, as the conventions ask."""
    if call.outcome in ("ok", "pending"):
        return None
    if call.outcome == "rejected":
        return call.error_code
    if call.outcome == "upstream_error" and (call.status or 0) >= 400:
        return str(call.status)
    return call.outcome
