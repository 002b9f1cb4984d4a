"""Anthropic's Message Batches. The results of one count as a file that has the batch's own id."""

import re
from typing import Any
from urllib.parse import quote

from tallygate.accounting.call import Outcome
from tallygate.accounting.late_news import BatchEnded
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.batches import BatchApi, RequestLine, ResultLine
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.paths import BatchStep, PathFacts
from tallygate.proxy.wire_json import Json, as_count, as_object, as_text, compact

_STEPS: dict[BatchStep, re.Pattern[str]] = {
    "submit": re.compile(r"POST /messages/batches/?"),
    "look": re.compile(r"GET /messages/batches(/[^/]+)?/?|POST /messages/batches/[^/]+/cancel/?"),
    "download": re.compile(r"GET /messages/batches/[^/]+/results/?"),
}
_OUTCOMES: dict[str, Outcome] = {"succeeded": "ok", "expired": "timeout", "canceled": "client_abort"}
_MESSAGES = Messages()


class AnthropicBatches(BatchApi):
    maker = "anthropic"
    key_header = Messages.key_header
    scope_headers = ("anthropic-version", "anthropic-beta", "anthropic-workspace-id")
    link_field = "results_url"
    steps = _STEPS
    reply_within_line = ("result", "message")

    def requests_in(self, submission: Json) -> list[Any] | None:
        requests = submission.get("requests")
        return requests if type(requests) is list else None

    def path_of_file(self, file_id: str) -> PathFacts:
        return PathFacts(f"/messages/batches/{quote(file_id, safe='')}/results")

    def batch_named_by(self, file_id: str) -> str | None:
        return file_id

    def read_request(self, line: Json) -> RequestLine | None:
        params = line.get("params")
        if type(params) is not dict:
            return None
        return RequestLine(compact(line.get("custom_id")), _MESSAGES, _MESSAGES.path_end, params)

    def read_result(self, line: Json) -> ResultLine | None:
        result = as_object(line.get("result"))
        kind = as_text(result.get("type"))
        if "custom_id" not in line or not kind:
            return None
        message, failure = as_object(result.get("message")), as_object(result.get("error"))
        request_id = label(failure.get("request_id"))
        return ResultLine(
            compact(line["custom_id"]),
            _MESSAGES,
            _MESSAGES.path_end,
            _OUTCOMES.get(kind, "upstream_error"),
            message,
            error=failure.get("error") or failure or {"type": kind},
            own_id=label(message.get("id")) or request_id,
            request_id=request_id,
        )

    def read_end(self, batch_id: str, batch: Json) -> BatchEnded | None:
        if batch.get("processing_status") != "ended":
            return None
        counts = as_object(batch.get("request_counts"))
        has_counts = any(counts.get(kind) for kind in ("succeeded", "errored", "canceled", "expired"))
        return BatchEnded(batch_id, "ended", as_count(counts.get("succeeded")) if has_counts else None, batch_id)
