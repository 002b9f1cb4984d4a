"""Redaction reaches every place where a call's text is stored or sent."""

import base64
import json
import random

import pytest

from tallygate.evaluators import EvaluationResponse
from tests.support import replies
from tests.support.process import eventually

PRIVATE = ["ann@example.com", "4111 1111 1111 1111", "13812345678"]
TEXT = "My email is {}，卡号{}，手机{}".format(*PRIVATE)
BLANKED = "My email is [redacted]，卡号[redacted]，手机[redacted]"


class Knowing:
    """It says more than it was shown."""

    name = "knowing"

    async def evaluate(self, request):
        return EvaluationResponse("pass", feedback=TEXT, metadata={"found": [TEXT]})


@pytest.fixture(scope="module")
def proxy(launch_shared, collector):
    evaluation = {
        "sample_rate": 1,
        "capture_rate": 1,
        "evaluators": ["tests.evaluators.redaction.test_what_is_kept:Knowing"],
        "redact": ["email", "card", "phone", "Zz", "emails"],
    }
    env = collector.env | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_AND_EVENT"}
    return launch_shared({"evaluation": evaluation}, env)


def picture(size):
    return "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(size)).decode()


def showing(url):
    return [
        {"role": "user", "content": [{"type": "text", "text": TEXT}, {"type": "image_url", "image_url": {"url": url}}]}
    ]


def test_nothing_private_is_in_the_ledger_or_reaches_the_collector(proxy, provider, collector):
    provider.script = [replies.error(400, TEXT), replies.chat(TEXT), replies.chat(TEXT)]
    failed, answered = proxy.chat(messages=TEXT), proxy.chat(messages=TEXT, tallygate={"context": TEXT})
    proxy.chat(messages=f"{TEXT}。" * 500)
    assert provider.requests[1].json["messages"][0]["content"] == answered.json()["choices"][0]["message"]["content"]
    assert proxy.booked(failed).error_message == proxy.scores(answered)["knowing"].feedback == BLANKED
    assert proxy.transcript(answered).request["messages"][0]["content"] == BLANKED
    eventually(lambda: len(collector.spans()) == 3 and len(collector.events()) == 5)
    exported = b"".join(seen.body for seen in collector.requests)
    stored = b"".join(file.read_bytes() for file in proxy.folder.glob("tallygate.db*"))
    assert BLANKED.encode() in exported
    assert [text for text in PRIVATE if text.encode() in exported + stored] == []


def test_a_small_picture_is_captured_unsearched_and_a_large_one_is_left_out(proxy, provider):
    small, large = picture(100_000), picture(300_000)
    assert "Zz" in small
    kept = [
        proxy.transcript(proxy.chat("pictures", showing(url))).request["messages"][0]["content"]
        for url in (small, large)
    ]
    assert [parts[0]["text"] for parts in kept] == [BLANKED] * 2
    assert kept[0][1]["image_url"]["url"] == small
    assert kept[1][1]["image_url"]["url"] == "data:image/png;base64,[400000 characters of base64 left out]"
    done = proxy.run("eval", "export", "--where", "model=pictures")
    assert len(done.stdout.splitlines()) == 1 and "Left out 1 call whose media" in done.stderr


def test_without_redaction_a_capture_is_whole_but_the_judges_text_has_no_media(launch):
    proxy, url = launch({"evaluation": {"capture_rate": 1}}), picture(300_000)
    transcript = proxy.transcript(proxy.chat(messages=f"See {url}"))
    assert transcript.request["messages"][0]["content"] == f"See {url}"
    assert len(transcript.messages[0].text) < 100


def test_a_run_is_judged_as_it_was_and_stored_redacted(proxy):
    (proxy.folder / "cases.jsonl").write_text(json.dumps({"id": "a", "question": TEXT, "answer": TEXT}))
    proxy.run("eval", "run", "cases.jsonl")
    [(attempt,)] = proxy.database.query("SELECT attempt FROM run_attempts")
    assert BLANKED in attempt and not any(text in attempt for text in PRIVATE)


def test_a_misspelt_preset_is_pointed_out(proxy):
    assert "'emails' blanks only that word; the preset is called email" in proxy.log


def test_a_pattern_that_double_quotes_have_spoilt_is_pointed_out(launch):
    assert r"put \bORD in single quotes" in launch({"evaluation": {"redact": ["\bORD"]}}).log
