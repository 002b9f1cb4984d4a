"""Replies in Gemini's and Ollama's own APIs, written for these tests."""

import json

from tests.support.replies import Reply

GEMINI_USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 500, "totalTokenCount": 1500}
OLLAMA_USAGE = {"prompt_eval_count": 1000, "eval_count": 500, "total_duration": 9_000_000, "eval_duration": 5_000_000}


def said(text, role="user"):
    return {"role": role, "parts": [{"text": text}]}


def gemini_body(*parts, usage=GEMINI_USAGE, model="gemini-2.5-flash", finish="STOP", **in_candidate):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts or ["Hello there"]]
    candidate = {"content": {"role": "model", "parts": parts}, **in_candidate}
    if finish:
        candidate["finishReason"] = finish
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "r-1"}


def gemini_events():
    """The counts are running totals."""
    so_far = {"promptTokenCount": 1000, "candidatesTokenCount": 1, "totalTokenCount": 1001}
    return [gemini_body('Hello "}]\\', usage=so_far, finish=None), gemini_body(" there")]


def gemini_error(code, status, *details):
    return {"error": {"code": code, "message": "It went wrong.", "status": status, "details": details}}


def ollama_body(text="Hello there", usage=OLLAMA_USAGE, done_reason="stop", **in_message):
    message = {"role": "assistant", "content": text, **in_message}
    ending = {"done": True, "done_reason": done_reason, **usage} if done_reason else {"done": False}
    return {"model": "llama3", "created_at": "2026-01-01T00:00:00Z", "message": message, **ending}


def lines(*steps):
    steps = [json.dumps(step).encode() + b"\n" if isinstance(step, dict) else step for step in steps]
    return Reply(steps, headers={"Content-Type": "application/x-ndjson"})
