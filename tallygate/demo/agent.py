"""The demo's agent, which looks into orders, and the model that it talks to. One of its runs is stuck in a loop."""

import asyncio
import json
import random
from typing import Any

import aiohttp

from tallygate.accounting.call import Call
from tallygate.demo import script

_TEAM = "orders"
_FIRST_ORDER = 4100
_RUNS = 12
_LOST_ORDER = _FIRST_ORDER + 7
_TOOLS = ("find_order", "track_parcel", "check_stock", "read_policy", "refund")
_TRIES_FOR_A_LOST_PARCEL = 11
_Message = dict[str, Any]


def made(call: Call) -> bool:
    return call.tags.get("team") == _TEAM and call.kind == "app"


async def run_all(session: aiohttp.ClientSession, url: str) -> list[str]:
    """Returns the ids of the calls. No request says which run it is part of."""
    runs = await asyncio.gather(*(_run(session, url, _FIRST_ORDER + number) for number in range(_RUNS)))
    return [call_id for run in runs for call_id in run]


def reply_to(body: dict[str, Any], dice: random.Random) -> dict[str, Any]:
    messages = body["messages"]
    order = int(messages[1]["content"].rpartition("#")[2])
    plan, step = _plan(order), sum(message["role"] == "tool" for message in messages)
    message: _Message = {"role": "assistant", "content": f"That is all that I could find about order #{order}."}
    if step < len(plan):
        function = {"name": plan[step], "arguments": json.dumps({"order": order})}
        call = {"id": f"call_{dice.getrandbits(64):016x}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {
        "model": script.SNAPSHOTS[body["model"]],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if step < len(plan) else "stop"}],
        "usage": {
            "prompt_tokens": 2400 + 850 * step + dice.randrange(90),
            "completion_tokens": dice.randrange(30, 90),
            "prompt_tokens_details": {"cached_tokens": 1536 + 768 * step},
        },
    }


def _plan(order: int) -> list[str]:
    if order == _LOST_ORDER:
        return ["find_order", *["track_parcel"] * _TRIES_FOR_A_LOST_PARCEL]
    return list(_TOOLS[: 2 + order % 4])


async def _run(session: aiohttp.ClientSession, url: str, order: int) -> list[str]:
    messages: list[_Message] = [
        {"role": "system", "content": "You look after orders."},
        {"role": "user", "content": f"Where is my order? It is #{order}"},
    ]
    body = {
        "model": script.BASELINE,
        "messages": messages,
        "tools": [{"type": "function", "function": {"name": name, "parameters": {}}} for name in _TOOLS],
        "user": f"customer-{order % 5}",
        "tallygate": {"tags": {"team": _TEAM}},
    }
    call_ids = []
    while messages[-1]["role"] != "assistant":
        async with session.post(url, json=body, headers={"x-tallygate-evaluate": "never"}) as reply:
            call_ids.append(reply.headers["x-tallygate-call-id"])
            message = (await reply.json())["choices"][0]["message"]
        messages.append(message)
        for call in message.get("tool_calls", ()):
            is_lost = order == _LOST_ORDER and call["function"]["name"] == "track_parcel"
            result = "The carrier has no such parcel." if is_lost else f"Done for order #{order}."
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return call_ids
