import pytest

from tests.support import replies

CONFIG = {"evaluation": {"redact": [r"ORD-\d+"]}}
HTML = b"<html><head><title>502 Bad &amp; Gateway</title></head><body><h1>nginx</h1></body></html>"


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        (replies.error(503, "The engine\n is overloaded."), "The engine is overloaded."),
        (replies.whole({"error": "No such model"}, 404), "No such model"),
        (replies.whole({"detail": [{"msg": "Field required", "input": "my prompt"}]}, 422), "Field required"),
        (
            replies.error(400, "[{'type': 'missing', 'input': {'text': 'my prompt'}}]"),
            "[{'type': 'missing', 'input': …",
        ),
        (replies.Reply(HTML, 502, {"Content-Type": "text/html"}), "502 Bad & Gateway"),
        (replies.error(401, "Wrong key: sk-proj-ab****wxyz. Or my-own-key"), "Wrong key: [redacted] Or [redacted]"),
        (replies.error(400, "No order ORD-77\0"), "No order [redacted]\ufffd"),
        (replies.error(400, "x" * 1000), "x" * 399 + "…"),
        (replies.stream(replies.chunk("Hi"), replies.event({"error": {"message": "Out of memory"}})), "Out of memory"),
        (replies.chat(), None),
    ],
)
def test_the_providers_words_are_kept_short_and_without_secrets(proxy, provider, script, kept):
    provider.script = script
    assert proxy.booked(proxy.chat(headers={"authorization": "Bearer my-own-key"})).error_message == kept


def test_our_own_refusal_is_kept_too(proxy):
    reply = proxy.chat(tallygate={"tags": {"t": "v" * 300}})
    assert proxy.booked(reply).error_message == reply.json()["error"]["message"]


@pytest.mark.parametrize("header", ["x-request-id", "request-id", "x-amzn-requestid"])
def test_the_providers_request_id_is_stored_and_shown(proxy, provider, header):
    provider.script = replies.error(500, "It broke.", **{header: "req_7"})
    shown = proxy.run("calls", proxy.booked(proxy.chat()).id).stdout
    assert "req_7" in shown and "It broke." in shown
