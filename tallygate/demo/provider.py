"""The demo's provider. It answers from the script, and judges by looking for the script's inventions."""

import asyncio
import json
import random
from typing import Any

from aiohttp import web

from tallygate.demo import agent, handbook, script


class ScriptedProvider:
    def __init__(self) -> None:
        self._dice = random.Random(7)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            body = await request.json()
            model, prompt = body["model"], body["messages"][-1]["content"]
        except (ValueError, LookupError, TypeError):
            return web.json_response(
                {"error": {"message": "The demo's provider only knows chat completions."}}, status=400
            )
        if model == script.JUDGE:
            return _whole(model, self._verdict(body["messages"]), _usage(420, 0, 30))
        if body.get("tools"):
            await asyncio.sleep(0.03 * self._dice.lognormvariate(0, 0.4))
            return web.json_response(agent.reply_to(body, self._dice))
        dice, (_, invention_rate, first_token) = self._dice, script.MODELS.get(model, (0, 0, 0))
        if "user" in body and dice.random() < 0.03:
            return web.json_response({"error": {"message": "Scripted overload.", "code": "overloaded"}}, status=503)
        topic = next((topic for topic in script.TOPICS if topic.question in str(prompt)), script.TOPICS[0])
        if tokens := handbook.prompt_tokens(body):
            return _whole(model, topic.answer, _usage(tokens, 0, 40))
        if "user" in body:
            invents = dice.random() < invention_rate
            usage = _usage(dice.randrange(4000, 24_000), dice.choice((0, 2048, 3072)), dice.randrange(80, 600))
        else:  # a case of a run, where the cheaper model is to regress
            invents, usage = model == script.CANDIDATE and topic.team == "support", _usage(900, 0, 60)
        answer = f"{topic.answer} {topic.invention}" if invents else topic.answer
        await asyncio.sleep(first_token * dice.lognormvariate(0, 0.4))
        if not body.get("stream"):
            return _whole(model, answer, usage)
        return await _streamed(request, model, answer, usage if dice.random() > 0.04 else None)

    def _verdict(self, messages: list[dict[str, str]]) -> str:
        """Like a real judge, it is sometimes wrong and sometimes unreadable."""
        throw = self._dice.random()
        if throw < 0.015:
            return "Hard to say."
        is_good = not ("<claim-" in messages[-1]["content"] and script.invents(messages[-1]["content"]))
        return json.dumps({"reason": "A scripted verdict.", "verdict": "yes" if is_good != (throw > 0.98) else "no"})


def _usage(prompt: int, cached: int, completion: int) -> dict[str, Any]:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def _whole(model: str, text: str, usage: dict[str, Any]) -> web.Response:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return web.json_response({"model": script.SNAPSHOTS.get(model, model), "choices": [choice], "usage": usage})


async def _streamed(
    request: web.BaseRequest, model: str, text: str, usage: dict[str, Any] | None
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for piece, finish in ((text[:10], None), (text[10:], "stop")):
        choice = {"index": 0, "delta": {"content": piece}, "finish_reason": finish}
        chunk = {"model": script.SNAPSHOTS.get(model, model), "choices": [choice], "usage": usage if finish else None}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await asyncio.sleep(0 if finish else 0.1)
    await response.write(b"data: [DONE]\n\n")
    return response
