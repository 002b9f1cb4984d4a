import json
import secrets

import pytest

from tests.support import replies


class Chat:
    """A conversation through the proxy, in which the test says what the model answers."""

    def __init__(self, proxy, provider, *opening, headers=None, **fields):
        self._proxy, self._provider, self._headers, self._fields = proxy, provider, headers, fields
        self.messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(opening)]
        self.replies = []

    def send(self, reply):
        self._provider.script = reply
        self.replies.append(self._proxy.chat(messages=self.messages, headers=self._headers, **self._fields))
        return self.replies[-1]

    def answer(self, text="Done.", then="Go on."):
        self.send(replies.chat(text))
        self.messages += [{"role": "assistant", "content": text}, {"role": "user", "content": then}]
        return self

    def use(self, tool="look", result="nothing", call_id=None, **arguments):
        call_id = call_id or f"call_{secrets.token_hex(12)}"
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        self.send(replies.chat(choices=[{"index": 0, "message": message, "finish_reason": "tool_calls"}]))
        self.messages += [message, {"role": "tool", "tool_call_id": call_id, "content": result}]
        return self

    @property
    def calls(self):
        return [self._proxy.booked(reply) for reply in self.replies]

    @property
    def task(self):
        [task] = {call.task for call in self.calls}
        return task


@pytest.fixture
def chat(request, provider):
    def begin(*opening, proxy=None, **options):
        return Chat(proxy or request.getfixturevalue("proxy"), provider, *(opening or [secrets.token_hex()]), **options)

    return begin
