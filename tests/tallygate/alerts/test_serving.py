"""Alerts from real serving processes: once each, whatever becomes of the processes, the database or a webhook."""

import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import replies
from tests.support.process import eventually
from tests.support.receiver import TOKEN, accept

FIRED_AND_ENDED = [("health", "firing"), ("health", "resolved")]


def after_more_looks(proxy, count=4):
    """Returns once a message that was going to be repeated would have been."""
    turns = set()

    def has_seen_enough():
        turns.update(proxy.database.query("SELECT MAX(taken_at) FROM _alert_turns"))
        return len(turns) > count

    eventually(has_seen_enough)


def signed_in(proxy, processes):
    eventually(lambda: len(proxy.database.query("SELECT 1 FROM _alert_processes")) == processes)


@pytest.mark.slow
@pytest.mark.sql
def test_a_cap_fires_once_across_workers_replicas_and_a_crash_and_ends_once(launch, receiver):
    config = {"caps": [{"amount": 0.02, "per": "user", "warn_at": 0.7}], "alerts": receiver.alerts("cap")}
    proxy = launch(config | {"listen": {"port": 0, "workers": 2}})
    replica = launch(config | {"database": proxy.location})
    for user in ("ann", "bob", "bob"):
        assert proxy.chat(user=user, max_tokens=10).status_code == 200
    [message] = receiver.messages(1)
    assert message["value"] == 0.75 and 'by user "bob": 0.015 USD' in message["summary"]
    assert "bob" in proxy.http.get(message["url"]).text
    eventually(lambda: proxy.metric("tallygate_cap_used_ratio", cap="0.02 USD a month per user") == 0.75)

    after_more_looks(proxy)
    proxy.stop()
    replica.stop(signal.SIGKILL)
    replica.start()
    after_more_looks(proxy)
    assert receiver.states() == [("cap", "firing")]
    assert [(each["state"], each["since"]) for each in proxy.json("alerts")] == [("firing", message["since"])]

    replica.stop()
    replica.configure(replica.config | {"caps": [{"amount": 5, "per": "user"}]})
    replica.start()
    receiver.messages(2)
    after_more_looks(proxy)
    assert receiver.states() == [("cap", "firing"), ("cap", "resolved")]
    assert "resolved" in proxy.run("alerts").stdout and proxy.json("alerts", "--until", "1d") == []


@pytest.mark.parametrize("per", ["all", "tag:team"])
def test_a_cap_that_refuses_calls_fires_though_little_is_spent(launch, receiver, per):
    proxy = launch({"caps": [{"amount": 0.01, "per": per}, {"amount": 9}], "alerts": receiver.alerts("cap")})
    assert proxy.chat(max_tokens=5000, tallygate={"tags": {"team": "search"}}).status_code == 429
    receiver.messages(1)
    [alert] = proxy.json("alerts")
    assert "0.01 USD" in alert["summary"] and "refused 1 call" in alert["summary"]


@pytest.mark.no_sql
def test_a_reload_can_bring_alerts_and_repeats_none(launch, provider, receiver):
    proxy = launch()
    provider.script = replies.chat(model="unknown")
    proxy.chat("unknown")
    proxy.reload(alerts=receiver.alerts("unpriced"))
    receiver.messages(1)
    proxy.reload(alerts=receiver.alerts("loop", "unpriced"))
    proxy.configure(proxy.config | {"alerts": {"webhooks": [{"url_env": "UNSET"}]}})
    proxy.process.send_signal(signal.SIGHUP)
    eventually(lambda: "UNSET" in proxy.health()["config"])
    after_more_looks(proxy)
    assert receiver.states() == [("unpriced", "firing")]


@pytest.mark.parametrize("left", ["another rule", "no rule", "no alerts"])
@pytest.mark.slow
def test_a_reload_that_takes_a_rule_out_ends_its_alerts(launch, provider, receiver, left):
    proxy = launch({"alerts": receiver.alerts("unpriced", "loop")})
    provider.script = replies.chat(model="unknown")
    proxy.chat("unknown")
    receiver.messages(1)
    rules = ["loop"] if left == "another rule" else []
    proxy.reload(alerts=None if left == "no alerts" else receiver.alerts("loop") | {"rules": rules})
    assert receiver.states(2) == [("unpriced", "firing"), ("unpriced", "resolved")]
    assert [alert["state"] for alert in proxy.json("alerts")] == ["resolved"]


@pytest.mark.slow
def test_the_gauge_needs_no_alerts(launch):
    proxy = launch({"caps": [{"amount": 0.03}, {"amount": 0.03, "per": "user", "only": "ann"}]})
    proxy.chat(max_tokens=10)
    eventually(lambda: proxy.metric("tallygate_cap_used_ratio", cap="0.03 USD a month") == 0.25)
    assert 'per user",only="ann"} 0.0' in proxy.http.get("/metrics").text


@pytest.mark.slow
def test_a_dead_webhook_delays_no_other_and_gets_both_messages_in_order_later(launch, provider, receiver):
    def answer(seen):
        if seen.path.startswith("/slack/"):
            return replies.whole({}, delay=60)
        return replies.whole({"code": 11232}) if seen.path.startswith("/feishu/") else accept(seen)

    receiver.script, provider.script = answer, replies.error(500)
    alerts = receiver.alerts({"kind": "error_rate", "window": "2s"})
    alerts["webhooks"] = [receiver.webhook(style) for style in ("slack", "feishu", "json")]
    proxy = launch({"alerts": alerts})
    for _ in range(5):
        proxy.chat()
    [message] = receiver.messages(1)
    assert message["value"] == 1 and 'upstream "main"' in message["summary"]
    assert proxy.http.get(message["url"]).text.count("/ui/calls/") >= 5
    provider.script = replies.usual
    eventually(lambda: proxy.chat() and len(receiver.messages()) == 2)
    note = eventually(lambda: proxy.run("alerts").stderr)
    assert "2 messages" in note and "11232" in note

    receiver.script = accept
    eventually(lambda: "RESOLVED" in receiver.of("feishu")[-1].json["content"]["text"])
    *earlier, _ = [seen.json["content"]["text"] for seen in receiver.of("feishu")]
    assert len(earlier) > 1 and len(set(earlier)) == 1 and "FIRING" in earlier[0]
    assert TOKEN not in proxy.log + note + str(proxy.database.query("SELECT * FROM _alert_messages"))


def test_a_locked_database_is_told_once_while_it_is_locked(launch, receiver):
    config = {"alerts": receiver.alerts("health")}
    proxy = launch(config | {"listen": {"port": 0, "workers": 2}})
    replica = launch(config | {"database": proxy.location})
    signed_in(proxy, 3)
    with proxy.database.transaction():
        assert proxy.chat().status_code == replica.chat().status_code == 200
        assert receiver.states(1) == [("health", "firing")]
        assert [alert["state"] for alert in proxy.json("alerts")] == ["firing"]
        eventually(lambda: "cannot write the ledger" in replica.log)
    receiver.messages(2)
    after_more_looks(proxy, 8)
    assert receiver.states() == FIRED_AND_ENDED
    assert [alert["state"] for alert in proxy.json("alerts")] == ["resolved"]


@pytest.mark.slow
def test_a_database_that_is_away_is_told_and_its_return_too_after_a_crash(launch, receiver, postgres):
    proxy = launch({"database": postgres.new_database(), "alerts": receiver.alerts("health")})
    signed_in(proxy, 1)
    proxy.database.close()
    postgres.stop()
    try:
        [message] = receiver.messages(1)
        assert "unshown" not in str(message)
        eventually(lambda: '"told":["' in (proxy.folder / "tallygate.journal/outage.json").read_text())
        proxy.stop(signal.SIGKILL)
    finally:
        postgres.start()
    proxy.start()
    receiver.messages(2)
    after_more_looks(proxy)
    assert receiver.states() == FIRED_AND_ENDED


@pytest.mark.slow
def test_calls_that_cannot_be_booked_are_one_alert(launch, receiver):
    proxy = launch({"alerts": receiver.alerts("health")})
    with proxy.database.transaction():
        proxy.database.execute("ALTER TABLE calls RENAME COLUMN outcome TO outcom")
    proxy.chat()
    assert "calls cannot be booked" in receiver.messages(1)[0]["summary"]


@pytest.mark.no_sql
def test_a_judge_that_fails_raises_health_and_not_quality(launch, provider, receiver):
    provider.script = lambda seen: replies.error(400) if seen.json["model"] == "judge" else replies.chat()
    evaluation = {"sample_rate": 1, "judge": "judge"}
    proxy = launch({"evaluation": evaluation, "alerts": receiver.alerts("health", "quality", "error_rate")})
    for reply in [proxy.chat() for _ in range(12)]:
        proxy.scores(reply)
    after_more_looks(proxy)
    assert receiver.states(1) == [("health", "firing")] and '"judge"' in receiver.messages()[0]["summary"]


@pytest.mark.slow
def test_without_the_config_nothing_of_it_is_imported(launch):
    project = launch(serve=False)
    log = project.folder / "log"
    with log.open("w") as file:
        command = [sys.executable, "-X", "importtime", "-m", "tallygate", "serve"]
        process = subprocess.Popen(command, cwd=project.folder, stderr=file)
    try:
        eventually(lambda: "listening on" in log.read_text(), 60)
        time.sleep(1.2)  # the config is asked each second whether it has alerts
    finally:
        process.terminate()
        process.wait()
    assert "tallygate.alert_settings" in log.read_text() and "tallygate.alerts" not in log.read_text()


def test_the_overview_shows_what_is_firing_as_text(launch, receiver):
    proxy = launch({"caps": [{"amount": 0.01, "per": "user", "warn_at": 0.7}], "alerts": receiver.alerts("cap")})
    proxy.chat(user="<i>bob", max_tokens=10)
    receiver.messages(1)
    page = proxy.http.get("/ui").text
    assert "75% used by user" in page and "<i>bob" not in page


@pytest.mark.no_sql
def test_an_outage_that_a_fallback_covers_is_told_and_its_end_too(launch, provider, second_provider, receiver):
    main = {"base_url": provider.url, "fallback": ["spare"], "rest": {"after": 3, "seconds": 0.3}}
    upstreams = {"main": main, "spare": {"base_url": second_provider.url}}
    proxy = launch({"upstreams": upstreams, "alerts": receiver.alerts("error_rate")})
    second_provider.reset()
    provider.script = lambda seen: replies.error(503)
    assert [proxy.chat().status_code for _ in range(3)] == [200] * 3
    assert "Upstream main failed 3 attempts in a row" in receiver.messages(1)[0]["summary"]
    provider.reset()
    eventually(lambda: "x-tallygate-fallback" not in proxy.chat().headers)
    assert receiver.states(2) == [("error_rate", "firing"), ("error_rate", "resolved")]


@pytest.mark.slow
def test_a_covered_outage_is_not_ended_by_cache_hits_or_a_lull(launch, provider, second_provider, receiver):
    main = {"base_url": provider.url, "fallback": ["spare"], "rest": {"after": 3, "seconds": 0.1}}
    upstreams = {"main": main, "spare": {"base_url": second_provider.url}}
    alerts = receiver.alerts({"kind": "error_rate", "window": 1})
    proxy = launch({"cache": True, "upstreams": upstreams, "alerts": alerts})
    second_provider.reset()
    proxy.chat(messages="known")
    provider.script = replies.error(503)
    for number in range(3):
        assert proxy.chat(messages=f"new {number}").status_code == 200
        assert proxy.chat(messages="known").headers["x-tallygate-cache"] == "hit"
        after_more_looks(proxy, 6)  # so that no one window has all three
    assert receiver.states(1) == [("error_rate", "firing")]
    after_more_looks(proxy, 15)
    assert receiver.states() == [("error_rate", "firing")]
    provider.reset()
    proxy.chat(messages="the last")
    assert receiver.messages(2)[1]["summary"].startswith("Upstream main answers again.")


@pytest.mark.slow
def test_what_waits_for_a_mistyped_webhook_goes_to_the_mended_one(launch, provider, receiver):
    receiver.script = lambda seen: accept(seen) if seen.path.startswith("/json/") else replies.error(404)
    mistyped = receiver.alerts("unpriced") | {"webhooks": [f"{receiver.origin}/jsno/{TOKEN}"]}
    proxy = launch({"alerts": mistyped, "listen": {"port": 0, "workers": 2}})
    proxy.chat(model="home-made")
    eventually(lambda: "answered 404" in proxy.log)
    proxy.reload(alerts=receiver.alerts("unpriced"))
    receiver.messages(1)
    after_more_looks(proxy)
    assert receiver.states() == [("unpriced", "firing")]


@pytest.mark.slow
def test_each_trouble_is_told_once_when_the_journal_goes_and_then_the_database_is_locked(launch, receiver):
    proxy = launch({"alerts": receiver.alerts("health", every=1), "listen": {"port": 0, "workers": 2}})
    signed_in(proxy, 2)
    owner_file = proxy.folder / "tallygate.journal/outage.owner"
    shutil.rmtree(owner_file.parent)
    assert "missing from the books" in receiver.messages(1)[0]["summary"]
    eventually(owner_file.exists)
    for worker in psutil.Process(proxy.process.pid).children():
        assert str(owner_file) in [file.path for file in worker.open_files()]
    with proxy.database.transaction():
        receiver.messages(2)
    receiver.messages(3)
    after_more_looks(proxy, 3)
    assert ["database" in message["summary"] for message in receiver.messages()] == [False, True, True]
