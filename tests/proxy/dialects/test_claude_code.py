import json

import pytest

from tests.support.process import HELLO

SYSTEM = "You are a coding agent."


def ask(proxy, headers=None, **fields):
    return proxy.booked(proxy.post("/v1/messages", {"model": "gpt-4o", "messages": HELLO} | fields, headers))


@pytest.mark.parametrize(
    ("user_id", "expected"),
    [
        (json.dumps({"device_id": "d1", "account_uuid": "a-1", "session_id": "s-1"}), ("a-1", "s-1")),
        (json.dumps({"device_id": "d1", "account_uuid": "", "session_id": "s-2"}), ("d1", "s-2")),
        ("user_0f3a_account__session_s-3", ("0f3a", "s-3")),
        ("customer-7", ("customer-7", None)),
        ("{not json", ("{not json", None)),
    ],
)
def test_its_user_id_gives_a_stable_user_and_a_session(proxy, provider, user_id, expected):
    call = ask(proxy, metadata={"user_id": user_id})
    assert (call.user, call.session) == expected
    assert provider.last.json["metadata"] == {"user_id": user_id}


def test_a_named_user_wins_and_the_session_is_still_read(proxy, provider):
    call = ask(proxy, {"x-tallygate-user": "ada"}, metadata={"user_id": '{"device_id": "d", "session_id": "s"}'})
    assert (call.user, call.session) == ("ada", "s")


def test_its_billing_line_is_forwarded_and_not_hashed(proxy, provider):
    line = "x-anthropic-billing-header: cc_version=2.1; cch=81f0;"
    blocks = [{"type": "text", "text": line}, {"type": "text", "text": SYSTEM}]
    calls = [ask(proxy, system=blocks)]
    assert provider.last.json["system"] == blocks
    calls += [
        ask(proxy, system=SYSTEM),
        proxy.booked(proxy.chat(messages=[{"role": "system", "content": text} for text in (line, SYSTEM)])),
        proxy.booked(proxy.post("/v1/responses", {"model": "gpt-4o", "instructions": f"{line}\n\n{SYSTEM}"})),
    ]
    [prompt_hash] = {call.prompt_hash for call in calls}
    assert prompt_hash not in (None, ask(proxy, system="You write poems.").prompt_hash)
