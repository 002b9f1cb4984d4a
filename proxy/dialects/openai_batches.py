"""OpenAI's Batch API, and the files that it reads and writes."""

import re
from urllib.parse import quote

from tallygate.accounting.call import Outcome
from tallygate.accounting.late_news import BatchEnded
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.batches import BatchApi, RequestLine, ResultLine
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.completions import Completions
from tallygate.proxy.dialects.embeddings import Embeddings
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.paths import BatchStep, PathFacts, openai_style
from tallygate.proxy.dialects.responses import Responses
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text, compact

_STEPS: dict[BatchStep, re.Pattern[str]] = {
    "upload": re.compile(r"POST /files/?"),
    "submit": re.compile(r"POST /batches/?"),
    "look": re.compile(r"GET /batches(/[^/]+)?/?|POST /batches/[^/]+/cancel/?"),
    "download": re.compile(r"GET /files/[^/]+/content/?"),
}
_LAST_STATUSES = ("completed", "failed", "expired", "cancelled")
_NOT_RUN: dict[str, Outcome] = {"batch_expired": "timeout", "batch_cancelled": "client_abort"}
_CHAT, _COMPLETIONS, _EMBEDDINGS, _RESPONSES, _OTHER = Chat(), Completions(), Embeddings(), Responses(), Other()


class OpenAIBatches(BatchApi):
    maker = "openai"
    steps = _STEPS
    reply_within_line = ("response", "body")

    def input_file_of(self, submission: Json) -> str | None:
        return label(submission.get("input_file_id"))

    def path_of_file(self, file_id: str) -> PathFacts:
        return PathFacts(f"/files/{quote(file_id, safe='')}/content")

    def read_request(self, line: Json) -> RequestLine | None:
        body = line.get("body")
        if type(body) is not dict:
            return None
        # Some providers take the endpoint from the batch alone.
        url = label(line.get("url")) or _CHAT.path_end
        facts = openai_style(url)
        takers = (dialect for dialect in (_CHAT, _COMPLETIONS, _EMBEDDINGS, _RESPONSES) if dialect.match("POST", url))
        dialect = next(takers, _OTHER)
        return RequestLine(compact(line.get("custom_id")), dialect, facts.rest if facts else url, body)

    def read_result(self, line: Json) -> ResultLine | None:
        if "custom_id" not in line or not ("response" in line or "error" in line):
            return None
        response = as_object(line.get("response"))
        body, status = as_object(response.get("body")), as_count(response.get("status_code"))
        outcome: Outcome = "ok"
        error = None
        if not body or (status or 200) >= 400:
            error = body.get("error") or line.get("error")
            outcome = _NOT_RUN.get(as_text(as_object(error).get("code")), "upstream_error")
        dialect, path = _source_of(body)
        own_id, request_id = label(line.get("id")), label(response.get("request_id"))
        return ResultLine(compact(line["custom_id"]), dialect, path, outcome, body, status, error, own_id, request_id)

    def read_end(self, batch_id: str, batch: Json) -> BatchEnded | None:
        status = as_text(batch.get("status"))
        if status not in _LAST_STATUSES:
            return None
        counts = as_object(batch.get("request_counts"))
        # Some servers leave the counts at zero.
        answered = as_count(counts.get("completed")) if counts.get("completed") or counts.get("failed") else None
        answers_file, errors_file = label(batch.get("output_file_id")), label(batch.get("error_file_id"))
        end = BatchEnded(batch_id, status, answered, answers_file, errors_file)
        if status == "failed":
            errors = as_objects(as_object(batch.get("errors")).get("data")) or [{}]
            end.error_code = label(errors[0].get("code")) or "batch_failed"
        return end


def _source_of(reply: Json) -> tuple[Dialect, str]:
    """A line of results does not name its endpoint, but its reply's shape does."""
    dialect: Dialect
    if "choices" in reply:
        is_plain_text = any("text" in choice and "message" not in choice for choice in as_objects(reply["choices"]))
        dialect = _COMPLETIONS if is_plain_text else _CHAT
    elif "output" in reply:
        dialect = _RESPONSES
    elif reply.get("object") == "list" or any("embedding" in item for item in as_objects(reply.get("data"))):
        dialect = _EMBEDDINGS
    elif "data" in reply:
        return _OTHER, "/images/generations"
    else:
        return _OTHER, "/moderations" if "results" in reply else "/batches"
    return dialect, dialect.path_end
