"""The demo's wasteful feature: a long handbook that is never cached, because the prompt opens with the time."""

from datetime import datetime, timedelta
from typing import Any

from tallygate.demo import script

TEAM = "helpdesk"
_CALLS = 40
_HANDBOOK = "\n".join(f"Rule {number}. {topic.passage}" for number, topic in enumerate(script.TOPICS[:3] * 90, start=1))
_BYTES_PER_TOKEN = 4


def requests() -> list[dict[str, Any]]:
    return [_request(number) for number in range(_CALLS)]


def prompt_tokens(body: dict[str, Any]) -> int | None:
    """None if the request is not one of these."""
    texts = [str(message.get("content")) for message in body["messages"]]
    return sum(map(len, texts)) // _BYTES_PER_TOKEN if texts[0].endswith(_HANDBOOK) else None


def _request(number: int) -> dict[str, Any]:
    time = datetime(2026, 6, 1, 9) + timedelta(seconds=37 * number)
    topic = script.TOPICS[number % 3]
    return {
        "model": script.BASELINE,
        "messages": [
            {"role": "system", "content": f"It is now {time}. Answer from the handbook.\n{_HANDBOOK}"},
            {"role": "user", "content": topic.question},
        ],
        "tallygate": {"tags": {"team": TEAM}},
    }
