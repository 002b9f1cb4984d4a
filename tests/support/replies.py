"""Replies in each dialect, written for these tests."""

import json
from dataclasses import dataclass, field

CUT = object()
"""In place of a body, or as a step of a stream: the connection is dropped."""
DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
IO_USAGE = {"input_tokens": 1000, "output_tokens": 500}


@dataclass
class Reply:
    body: object
    """Bytes, or the steps of a stream: bytes to send, and numbers of seconds to wait."""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})
    delay: float = 0


def whole(body, status=200, delay=0, **headers):
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): v for name, v in headers.items()}
    return Reply(json.dumps(body).encode(), status, headers, delay)


def over_a_socket(*answers):
    """Accepts a WebSocket, and answers each message with the next list of events."""
    return Reply(answers, 101)


def error(status, message="It went wrong.", code=None, **headers):
    return whole({"error": {"message": message, "type": "invalid_request_error", "code": code}}, status, **headers)


def stream(*steps):
    return Reply(list(steps), headers={"Content-Type": "text/event-stream"})


def event(data, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def chat_body(text="Hello there", usage=USAGE, model="gpt-4o", finish="stop", tools=(), **fields):
    message = {"role": "assistant", "content": text}
    if tools:
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for n, (name, arguments) in enumerate(tools)
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": fields.pop("logprobs", None)}
    body = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}
    return body | ({"usage": usage} if usage else {}) | fields


def chat(*args, delay=0, **kwargs):
    return whole(chat_body(*args, **kwargs), delay=delay)


def chunk(content=None, finish=None, model="gpt-4o", delta=None, **fields):
    delta = delta or ({} if content is None else {"content": content})
    body = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return event(body | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]} | fields)


def usage_chunk(usage=USAGE, model="gpt-4o", **fields):
    return chunk(model=model, choices=[], usage=usage, **fields)


def chat_stream(*pieces, usage=USAGE, model="gpt-4o"):
    steps = [chunk(piece, model=model) if isinstance(piece, str) else piece for piece in pieces or ("Hello", " there")]
    opening = chunk(delta={"role": "assistant", "content": ""}, model=model)
    return stream(
        opening, *steps, chunk(finish="stop", model=model), *([usage_chunk(usage, model)] if usage else []), DONE
    )


def response_body(text="Hello there", status="completed", usage=IO_USAGE, model="gpt-4o", **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}]
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "status": status, "error": None}
    return body | {"output": output if text else [], "usage": usage} | fields


def response_stream(closing="completed", usage=IO_USAGE, **fields):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "in_progress", "content": []}
    events = [
        {"type": "response.created", "response": response_body("", "in_progress", None, **fields)},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {
            "type": "response.content_part.added",
            "part": {"type": "output_text", "text": "", "annotations": []},
            **place,
        },
        {"type": "response.output_text.delta", "delta": "Hello", **place},
        {"type": "response.output_text.delta", "delta": " there", **place},
        {"type": f"response.{closing}", "response": response_body(status=closing, usage=usage, **fields)},
    ]
    return stream(*(event(data | {"sequence_number": n}, named=True) for n, data in enumerate(events)))


def message_body(text="Hello there", usage=IO_USAGE, model="gpt-4o", **fields):
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    return body | {"content": [{"type": "text", "text": text}], "usage": usage} | fields


def message_stream(usage=IO_USAGE, model="gpt-4o"):
    opening = message_body(usage=usage | {"output_tokens": 1}, model=model, content=[], stop_reason=None)
    closing_usage = {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " there"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing_usage},
        {"type": "message_stop"},
    ]
    return stream(*(event(data, named=True) for data in events))


def usual(seen):
    """1,000 tokens in and 500 out, in whichever dialect was spoken, from the model that was asked for."""
    try:
        body = dict(seen.json)
    except (ValueError, TypeError, RecursionError):
        body = {}
    model, streams = body.get("model") or "gpt-4o", body.get("stream")
    usage = USAGE if (body.get("stream_options") or {}).get("include_usage") else None
    if seen.path.endswith("/chat/completions"):
        return chat_stream(usage=usage, model=model) if streams else chat(model=model)
    if seen.path.endswith("/completions"):
        choices = [{"index": 0, "text": "Hello there", "finish_reason": "stop"}]
        reply = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": model, "choices": choices}
        return stream(event(reply), usage_chunk(model=model), DONE) if streams else whole(reply | {"usage": USAGE})
    if seen.path.endswith("/embeddings"):
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        return whole({"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": 8, "total_tokens": 8}})
    if seen.path.endswith("/responses"):
        return response_stream(model=model) if streams else whole(response_body(model=model))
    if seen.path.endswith("/messages"):
        return message_stream(model=model) if streams else whole(message_body(model=model))
    return whole({"object": "list", "data": []})
