"""A script for the provider that plays OpenAI's and Anthropic's batch APIs, and keeps a bill of its own.

A request whose `custom_id` starts with `bad`, `late` or `stopped` fails, expires or is cancelled.
"""

import json
import re
import secrets
from decimal import Decimal

from tests.support import replies
from tests.support.process import HELLO
from tests.support.replies import Reply

GPT, CLAUDE, EMBEDDER = "gpt-4o", "claude-sonnet-4-5", "text-embedding-3-small"
# Half the list price of a usual reply: 1,000 tokens in and 500 out, or 8 in for an embedding.
LINE_COST = {GPT: Decimal("0.00375"), CLAUDE: Decimal("0.00525"), EMBEDDER: Decimal("0.00000008")}
ANTHROPIC = {"anthropic-version": "2023-06-01"}


def jsonl(lines):
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def openai_requests(*custom_ids, model=GPT, url="/v1/chat/completions", **fields):
    body = {"model": model, **({"messages": HELLO} if "chat" in url else {"input": "Hello"}), **fields}
    return [{"custom_id": custom_id, "method": "POST", "url": url, "body": body} for custom_id in custom_ids]


def anthropic_requests(*custom_ids, model=CLAUDE):
    params = {"model": model, "max_tokens": 1000, "messages": HELLO}
    return [{"custom_id": custom_id, "params": params} for custom_id in custom_ids]


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def openai_result(request, text="Hello there"):
    custom_id, model = request["custom_id"], request["body"]["model"]
    line = {"id": new_id("batch_req_"), "custom_id": custom_id, "response": None, "error": None}
    if custom_id.startswith(("late", "stopped")):
        code = "batch_expired" if custom_id.startswith("late") else "batch_cancelled"
        return line | {"error": {"code": code, "message": "It was not run."}}
    if custom_id.startswith("bad"):
        status, body = 400, {"error": {"message": "No such tool.", "type": "invalid_request_error", "code": None}}
    elif request["url"].endswith("/embeddings"):
        data = [{"object": "embedding", "index": 0, "embedding": [0.123456789] * 3072}]
        usage = {"prompt_tokens": 8, "total_tokens": 8}
        status, body = 200, {"object": "list", "data": data, "model": model, "usage": usage}
    elif request["url"].endswith("/responses"):
        status, body = 200, replies.response_body(text, model=model, id=new_id("resp_"))
    else:
        status, body = 200, replies.chat_body(text, model=model, id=new_id("chatcmpl-"), service_tier="default")
    return line | {"response": {"status_code": status, "request_id": new_id("req_"), "body": body}}


def anthropic_result(request):
    custom_id = request["custom_id"]
    if custom_id.startswith("bad"):
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": "No such tool."}}
        result = {"type": "errored", "error": error}
    elif custom_id.startswith(("late", "stopped")):
        result = {"type": "expired" if custom_id.startswith("late") else "canceled"}
    else:
        usage = replies.IO_USAGE | {"service_tier": "batch"}
        message = replies.message_body(usage=usage, model=request["params"]["model"], id=new_id("msg_"))
        result = {"type": "succeeded", "message": message}
    return {"custom_id": custom_id, "result": result}


class BatchProvider:
    def __init__(self, origin):
        self.origin = origin
        self.files, self.batches, self._requests = {}, {}, {}
        self.bill = dict.fromkeys(LINE_COST, Decimal(0))

    def add_file(self, content):
        file_id = new_id("file-")
        self.files[file_id] = content
        return file_id

    def finish(self, batch_id, status="completed"):
        batch, requests = self.batches[batch_id], self._requests[batch_id]
        answered = [each for each in requests if not each["custom_id"].startswith(("bad", "late", "stopped"))]
        failed = [each for each in requests if each not in answered]
        for request in answered:
            model = (request.get("body") or request["params"])["model"]
            self.bill[model] += LINE_COST[model]
        if batch_id.startswith("msgbatch"):
            self.files[batch_id] = jsonl(map(anthropic_result, requests))
            batch["results_url"] = f"{self.origin}/v1/messages/batches/{batch_id}/results"
            batch |= {
                "processing_status": "ended",
                "request_counts": {"succeeded": len(answered), "errored": len(failed)},
            }
            return batch
        for name, some in (("output_file_id", answered), ("error_file_id", failed)):
            batch[name] = self.add_file(jsonl(map(openai_result, some))) if some else None
        counts = {"total": len(requests), "completed": len(answered), "failed": len(failed)}
        batch |= {"status": status, "request_counts": counts, "model": GPT, "usage": replies.IO_USAGE}
        return batch

    def __call__(self, seen):
        asked = f"{seen.method} {seen.path.partition('/v1')[2]}"
        if asked == "POST /files":
            content = re.search(rb"filename=.*?\r\n\r\n(.*?)\r\n--", seen.body, re.DOTALL)[1]
            return replies.whole({"id": self.add_file(content), "object": "file", "purpose": "batch"})
        if asked == "POST /batches":
            lines = self.files.get(seen.json["input_file_id"], b"").splitlines()
            batch = {"id": new_id("batch_"), "object": "batch", "status": "validating", **seen.json}
            return self._submit(batch, [json.loads(line) for line in lines if line.startswith(b"{")])
        if asked == "POST /messages/batches":
            batch = {"id": new_id("msgbatch_"), "processing_status": "in_progress", "results_url": None}
            return self._submit(batch | {"type": "message_batch"}, seen.json["requests"])
        if asked == "GET /messages/batches":
            return replies.whole({"data": [each for each in self.batches.values() if "results_url" in each]})
        if found := re.fullmatch(r"GET /(?:files|messages/batches)/([^/]+)/(?:content|results)", asked):
            content = self.files.get(found[1])
            if isinstance(content, Reply):
                return content
            return Reply(content, headers={"Content-Type": "application/binary"}) if content else replies.error(404)
        if found := re.fullmatch(r"GET (?:/messages)?/batches/([^/]+)", asked):
            return replies.whole(self.batches[found[1]]) if found[1] in self.batches else replies.error(404)
        return replies.usual(seen)

    def _submit(self, batch, requests):
        self.batches[batch["id"]], self._requests[batch["id"]] = batch, requests
        return replies.whole(batch)


def upload(proxy, content, headers=None):
    form = {"data": {"purpose": "batch"}, "files": {"file": ("input.jsonl", content)}}
    return proxy.http.post("/v1/files", headers=headers, **form).json()["id"]


def submit(proxy, requests, headers=None):
    """Requests in either API's form, or the id of a file. Returns the proxy's reply."""
    if not isinstance(requests, str) and "params" in requests[0]:
        return proxy.post("/v1/messages/batches", {"requests": requests}, ANTHROPIC | (headers or {}))
    file_id = requests if isinstance(requests, str) else upload(proxy, jsonl(requests), headers)
    body = {"input_file_id": file_id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    return proxy.post("/v1/batches", body, headers)


def read_results(proxy, batch_id, headers=None):
    """As an app does: it looks at the batch, and downloads what that names."""
    if batch_id.startswith("msgbatch"):
        headers = ANTHROPIC | (headers or {})
        link = proxy.http.get(f"/v1/messages/batches/{batch_id}", headers=headers).json()["results_url"]
        return [proxy.http.get(link, headers=headers)]
    batch = proxy.http.get(f"/v1/batches/{batch_id}", headers=headers).json()
    files = filter(None, (batch.get("output_file_id"), batch.get("error_file_id")))
    return [proxy.http.get(f"/v1/files/{file_id}/content", headers=headers) for file_id in files]
