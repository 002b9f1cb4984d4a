import base64
import hmac
import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.alerts.webhooks.styles import STYLES, standard_signature
from tests.support import replies
from tests.support.receiver import TOKEN

pytestmark = pytest.mark.no_sql
KEY = b"tallygate-test-secret-24"
SECRETS = {"STANDARD": "whsec_" + base64.b64encode(KEY).decode(), "CHAT": "SEC-shared"}
MOST_BYTES = {"slack": 3000, "discord": 2000, "feishu": 8000, "dingtalk": 2048, "wecom": 2048}
HOSTILE = ["<!channel>", "<@U1>", "@everyone", '<at user_id="all">', "[a](https://b.example)", "**", "\n", "&lt;", "\\"]


def signature(key, signed):
    return base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


def text_of(style, body):
    if style in ("slack", "discord"):
        return body["text" if style == "slack" else "content"]
    return body["content"]["text"] if style == "feishu" else body["text"]["content"]


def test_each_style_gets_its_own_body_and_signature(launch, receiver):
    secret_of = {"json": "STANDARD", "feishu": "CHAT", "dingtalk": "CHAT"}
    webhooks = [receiver.webhook(style, secret_env=secret_of.get(style)) for style in STYLES]
    webhooks[3]["url"] += "?access_token=a%2Bb"
    project = launch({"alerts": {"webhooks": webhooks}}, SECRETS, serve=False)
    assert project.run("alerts", "test").stdout.count("took the message") == 6
    seen = {style: receiver.of(style)[0] for style in STYLES}

    assert seen["json"].json.keys() >= {"kind", "state", "summary", "value", "since", "url"}
    headers = seen["json"].headers
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + seen["json"].body
    assert headers["webhook-signature"] == "v1," + signature(KEY, signed)
    assert all(text_of(style, seen[style].json).startswith("Tallygate FIRING: test\n") for style in MOST_BYTES)
    assert seen["discord"].json["allowed_mentions"] == {"parse": []} and seen["discord"].target.endswith("?wait=true")
    assert seen["slack"].json["mrkdwn"] is False
    feishu = seen["feishu"].json
    assert abs(int(feishu["timestamp"]) - time.time()) < 60 and feishu["msg_type"] == "text"
    assert feishu["sign"] == signature(f"{feishu['timestamp']}\nSEC-shared".encode(), b"")
    query = {name: value for name, [value] in parse_qs(urlsplit(seen["dingtalk"].target).query).items()}
    assert abs(int(query["timestamp"]) / 1000 - time.time()) < 60 and query["access_token"] == "a+b"
    assert query["sign"] == signature(b"SEC-shared", f"{query['timestamp']}\nSEC-shared".encode())


def test_the_standard_signature_is_that_of_the_reference_library():
    assert standard_signature(KEY, "a1", "1800000000", b"{}") == "v1,1lGkczMUiIzdXUXT10rGSu8OHtip/pXhNPBHQDPpDBM="


def test_failures_are_named_also_inside_a_200_and_never_show_the_url(launch, receiver, closed_port):
    answers = {
        "json": replies.whole({}, 307, Location=f"{receiver.origin}/elsewhere/"),
        "slack": replies.whole(f"no_service {TOKEN}", 404),
        "feishu": replies.whole({"code": 19021, "msg": TOKEN}),
        "dingtalk": replies.whole({"errcode": 310000, "errmsg": TOKEN}),
        "wecom": replies.Reply(b"<html>" + b"\xff" * 200_000),
        "discord": replies.whole({"retry_after": "soon"}, 429),
    }
    receiver.script = lambda seen: answers[seen.path.split("/")[1]]
    others = [f"http://127.0.0.1:{closed_port}/{TOKEN}", {"url_env": "UNSET"}, {"url_env": "NO_URL"}]
    webhooks = [*map(receiver.webhook, answers), *others]
    project = launch({"alerts": {"webhooks": webhooks}}, {"NO_URL": TOKEN}, serve=False)
    done = project.run("alerts", "test", "--format", "json", status=1)
    causes = ["307", "404", "19021", "310000", "no `errcode`", "429", "cannot be reached", "UNSET", "no URL in NO_URL"]
    for cause, result in zip(causes, json.loads(done.stdout), strict=True):
        assert cause in result["error"] and not result["delivered"]
    assert TOKEN not in done.stdout + done.stderr and receiver.of("elsewhere") == []


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*HOSTILE, "长" * 900]) | st.text(), max_size=12), st.integers(0, 3000))
def test_no_text_becomes_a_mention_or_markup_or_passes_a_size_limit(pieces, link_length):
    url = "http://proxy.example/ui?where=" + "a" * link_length
    message = {"id": "1", "kind": "cap", "state": "firing", "summary": "".join(pieces), "url": url}
    for style, most_bytes in MOST_BYTES.items():
        text = text_of(style, json.loads(STYLES[style].post(message, None, 0).body))
        _heading, summary, link = text.splitlines()
        assert len(text.encode()) <= most_bytes and link.strip("<>") in (url, "http://proxy.example/ui")
        assert not re.search("[<>@]|://", summary)
        if style == "discord":
            assert not re.search(r"[*_~`|\[\]]", re.sub(r"\\.", "", summary))
        if style == "slack":
            assert "&lt;" not in summary


@pytest.mark.parametrize(
    ("alerts", "cause"),
    [
        ({"webhooks": [{"url": f"hooks.example/{TOKEN}"}]}, "whole URL"),
        ({"webhooks": [{"url_env": f"https://hooks.example/{TOKEN}"}]}, "name of an environment variable"),
        ({"webhooks": [{"url_env": "A", "secret_env": TOKEN}]}, "name of an environment variable"),
        ({"webhooks": [{"url_env": "A", "style": "slack", "secret_env": "B"}]}, "checks no signature"),
        ({"webhooks": [{"style": "slack"}]}, "`url` or `url_env`"),
        ({"webhooks": [{"url_env": "UNSET"}]}, "UNSET, which is not set"),
        ({"rules": [{"kind": "loop", "times": 3}]}, "takes no `times`"),
        ({"rules": [{"kind": "error_rate", "above": 5}]}, "above is 5"),
        ({"rules": [{"kind": "error_rate", "window": "soon"}]}, "such as 30s"),
        ({"rules": [{"kind": "quality", "bellow": 0.8}]}, "did you mean below"),
        ({"rules": ["spike"]}, "spend_spike"),
    ],
)
def test_a_mistake_in_the_config_is_named_and_shows_no_secret(launch, alerts, cause):
    line = launch({"alerts": alerts}, serve=False).mistake("serve")
    assert cause in line and TOKEN not in line
