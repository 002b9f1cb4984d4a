"""A scripted model for agents, in three APIs. It calls `look_up` a few times, and then answers."""

import json
import random
from collections import Counter, defaultdict

from tests.support import replies


class AgentModel:
    """A provider's `script`. Each request names its run in `x-run`, which the proxy does not read."""

    def __init__(self, numbers_its_calls=False, answer="Your size is on ticket {run}."):
        self._answer = answer
        self._numbers_its_calls = numbers_its_calls
        self._dice = random.Random(1)
        self._steps = Counter()
        self.run_of = {}
        """By the id of a reply."""

    def __call__(self, seen):
        run, body = int(seen.headers["x-run"]), seen.json
        step = self._steps[run]
        self._steps[run] += 1
        reply_id = f"resp_{self._dice.getrandbits(64):016x}"
        self.run_of[reply_id] = run
        calls = []
        if step < 2 + run % 7:
            for place in range(2 if step and (run + step) % 4 == 0 else 1):
                call_id = (
                    f"call_{step}_{place}" if self._numbers_its_calls else f"call_{self._dice.getrandbits(96):024x}"
                )
                calls.append((call_id, {"topic": "Größe", "page": step * 2 + place}))
        text = self._answer.format(run=run)
        if calls:
            text = "" if run % 3 else "Let me see.\n"
        make = {"completions": _chat, "responses": _response, "messages": _message}[seen.path.rpartition("/")[2]]
        reply = make(reply_id, text, calls, body.get("stream"))
        reply.delay = self._dice.uniform(0, 0.05)
        return reply

    def share_right(self, calls):
        """A call is right if it is in its run's largest task, and no other run has more calls there."""
        by_task = defaultdict(Counter)
        for call in calls:
            by_task[call.task][self.run_of[call.response_id]] += 1
        right = Counter()
        for runs in by_task.values():
            [(run, count)] = runs.most_common(1)
            right[run] = max(right[run], count)
        return right.total() / len(calls)


def _chat(reply_id, text, calls, streams):
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"index": n, "id": id_, "type": "function", "function": {"name": "look_up", "arguments": json.dumps(args)}}
            for n, (id_, args) in enumerate(calls)
        ]
    finish = "tool_calls" if calls else "stop"
    if streams:
        chunks = replies.chunk(delta=message, id=reply_id), replies.chunk(finish=finish, id=reply_id)
        return replies.stream(*chunks, replies.usage_chunk(id=reply_id), replies.DONE)
    return replies.chat(id=reply_id, choices=[{"index": 0, "message": message, "finish_reason": finish}])


def _response(reply_id, text, calls, streams):
    usage = replies.IO_USAGE | {
        "total_tokens": 1500,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    body = replies.response_body(text, id=reply_id, usage=usage)
    for item in body["output"]:
        item["id"] = f"msg_{reply_id}"
    body["output"] += [
        {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "name": "look_up", "arguments": json.dumps(args)}
        for id_, args in calls
    ]
    return replies.whole(body)


def _message(reply_id, text, calls, streams):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": id_, "name": "look_up", "input": args} for id_, args in calls]
    stop_reason = "tool_use" if calls else "end_turn"
    return replies.whole(replies.message_body(id=reply_id, content=content, stop_reason=stop_reason))
