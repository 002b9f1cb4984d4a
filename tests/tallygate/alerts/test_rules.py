"""Each rule, on books that have a past. The looks are made here, at moments of the test's choosing."""

from datetime import UTC, datetime, timedelta
from urllib.parse import unquote_plus

import msgspec
import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.call import Usage
from tallygate.alerts.looking import look
from tallygate.alerts.site import Site
from tallygate.alerts.store import AlertStore
from tallygate.config import Config
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tests.support.books import book, call_at

MINUTE = timedelta(minutes=1)


class Watch:
    def __init__(self, database):
        self.database, self.now = database, datetime.now(UTC)
        self.config = {}

    def look(self, *rules, minutes_on=1):
        """What is firing after the look."""
        self.now += minutes_on * MINUTE
        config = Config.model_validate(self.config | {"alerts": {"rules": list(rules)}})
        look(Site(lambda: config, self.database, "http://127.0.0.1:8400"), self.now)
        return AlertStore(self.database).firing()

    def add(self, count, minutes_ago=0, **fields):
        return book(self.database, [call_at(self.now - minutes_ago * MINUTE, **fields) for _ in range(count)])

    def score(self, count, verdict, reason=None, **fields):
        calls = self.add(count, sample_probability=0.1, **fields)
        created_at = timestamps.from_datetime(self.now)
        scores = [Score(c.id, "fact_check", "v1", verdict, None, "", reason, "j", None, {}, created_at) for c in calls]
        ScoreStore(self.database).add(scores)

    @property
    def history(self):
        return AlertStore(self.database).history()


@pytest.fixture
def watch(launch):
    return Watch(launch(serve=False).database)


def steady(watch, minutes, calls, **fields):
    book(watch.database, [call_at(watch.now + each * MINUTE, **fields) for each in minutes for _ in range(calls)])


def test_a_tripling_is_caught_in_minutes_blamed_on_its_cause_and_fires_until_it_is_over(watch):
    steady(watch, range(-90, 170), 4, user="ann", tags={"team": "search"})
    steady(watch, range(90), 8, user="bob", tags={"team": "search"})
    minutes = next(minute for minute in range(1, 16) if watch.look("spend_spike"))
    [alert] = watch.history
    assert minutes > 5 and alert.causes[0] == ("user", "bob", 1) and alert.url.endswith("where=user%3Dbob")
    assert 2 < alert.value <= 3 and "USD" in alert.summary
    assert all(watch.look("spend_spike", minutes_on=10) for _ in range(8))
    assert not watch.look("spend_spike", minutes_on=60)
    assert watch.history[0].end_value == pytest.approx(1, abs=0.1) and len(watch.history) == 1


def test_what_happens_every_week_is_no_spike_nor_is_a_sum_under_the_floor(watch):
    week = 7 * 24 * 60
    steady(watch, range(-3 * week, 0, 120), 1)
    for back in (2 * week, week, 0):
        steady(watch, range(-back - 9, -back), 10)
    assert not watch.look("spend_spike")
    steady(watch, range(-9, 0), 30)
    assert not watch.look({"kind": "spend_spike", "at_least": 10})
    assert watch.look({"kind": "Spend-Spike", "times": "3x", "window": "60 min"})


def test_the_first_calls_on_new_books_are_no_spike(watch):
    watch.add(100)
    assert not watch.look("spend_spike")


def test_the_error_rate_is_by_request_and_needs_more_than_bad_luck(watch):
    failure = {"outcome": "upstream_error", "status": 500}
    watch.add(3, **failure)
    watch.add(30, flags=("retried",), **failure)
    watch.add(30, kind="judge", **failure)
    watch.add(30, outcome="rejected")
    watch.add(20)
    assert not watch.look("error_rate")
    # They began before the window, and have only just timed out.
    late = [call_at(watch.now - 10 * MINUTE, outcome="timeout", upstream="slow") for _ in range(7)]
    book(watch.database, [msgspec.structs.replace(c, completed_at=timestamps.from_datetime(watch.now)) for c in late])
    [alert] = watch.look("error_rate")
    assert "(10 of 30)" in alert.summary and alert.causes[0] == ("upstream", "slow", 0.7)
    assert watch.look("error_rate", minutes_on=6)
    watch.add(1)
    assert not watch.look("error_rate")


def test_a_request_whose_last_fallback_was_refused_has_failed(watch):
    watch.add(10, flags=("retried",), outcome="upstream_error", status=503)
    watch.add(10, flags=("fallback", "after_failure"), outcome="rejected")
    watch.add(10)
    [alert] = watch.look("error_rate")
    assert "(10 of 20)" in alert.summary


def test_quality_fires_on_the_interval_and_ends_on_the_rate(watch):
    rule = {"kind": "quality", "evaluator": "fact-check", "below": "80%"}
    watch.score(14, "pass")
    watch.score(6, "fail")
    assert not watch.look(rule)
    watch.score(10, "fail", model="gpt-4o-mini")
    [alert] = watch.look(rule, {"kind": "quality", "evaluator": "relevancy"})
    assert alert.value == pytest.approx(14 / 30) and alert.causes[0][:2] == ("model", "gpt-4o-mini")
    watch.score(40, "pass")
    assert watch.look(rule)
    watch.score(20, "pass")
    assert not watch.look(rule)


def test_a_judges_faults_are_health_and_its_doubts_are_not(watch):
    watch.score(5, "pass")
    watch.score(7, "fail")
    watch.score(40, "unscored", "uncertain")
    assert not watch.look("quality", "health")
    watch.score(40, "unscored", "judge_error")
    assert [alert.kind for alert in watch.look("quality", "health")] == ["health"]
    assert not watch.look("quality", "health", minutes_on=6)


@pytest.mark.parametrize(("minutes_due", "attempts", "fires"), [(0, 1, False), (0, 3, True), (40, 0, True)])
def test_answers_that_wait_in_vain_for_a_judge_are_health(watch, minutes_due, attempts, fires):
    with watch.database.transaction():
        watch.database.execute("INSERT INTO _jobs VALUES ('a', ?, ?)", [timestamps.now(-60 * minutes_due), attempts])
    assert bool(watch.look("health")) == fires


def test_an_unpriced_model_is_named_as_text_and_failed_calls_are_not_unpriced(watch):
    watch.add(3, usage=Usage(), source="none", outcome="timeout")
    assert not watch.look("unpriced")
    watch.add(2, model='x"\nTallygate RESOLVED' + "长" * 400, key="ci")
    [alert] = watch.look("unpriced")
    assert alert.summary.startswith("2 calls to model \"x' Tallygate") and len(alert.summary) < 250
    assert "only=unpriced" in alert.url and "where=key=ci" in unquote_plus(alert.url)
    assert not watch.look("unpriced", minutes_on=24 * 60)


def test_a_loop_names_its_session(watch):
    watch.add(9, session="calm", flags=("loopback",))
    assert not watch.look("loop")
    watch.add(4, session="run-7", flags=("loop",))
    [alert] = watch.look("loop")
    assert alert.value == 4 and alert.causes[0] == ("session", "run-7", 1)
    assert not watch.look("loop", minutes_on=15)


def test_a_flood_of_subjects_is_ten_alerts_and_one_for_the_rest(watch):
    watch.config = {"caps": [{"amount": 0.005, "per": "user", "period": "total"}]}
    book(watch.database, [call_at(watch.now, user=f"user-{number}") for number in range(40)])
    first = watch.look("cap")
    assert len(first) == 11 and sum(alert.summary.startswith("30 more") for alert in first) == 1
    assert watch.look("cap") == first


def test_an_alert_outlives_a_process_without_its_rule_and_ends_when_none_has_it(watch):
    watch.add(1, model="unknown")
    assert watch.look("unpriced") and watch.look("loop")
    assert not watch.look("loop", minutes_on=5)
    assert "rule" in watch.history[0].end_summary


def test_a_look_that_read_a_user_before_they_were_forgotten_stores_nothing(watch, monkeypatch):
    watch.add(2, user="bob@example.com", flags=("loop",))
    record_look = AlertStore.record_look

    def forget_meanwhile(store, *found):
        store.forget(["bob@example.com"])
        return record_look(store, *found)

    with monkeypatch.context() as patch:
        patch.setattr(AlertStore, "record_look", forget_meanwhile)
        assert watch.look("loop") == []
    assert watch.look("loop")


def test_a_forgotten_user_leaves_the_alerts_and_they_do_not_fire_again(watch):
    watch.add(2, user="bob@example.com", flags=("loop",))
    watch.add(1, user="ann", model="unknown")
    assert len(watch.look("loop", "unpriced")) == 2
    AlertStore(watch.database).forget(["bob@example.com"])
    assert len(watch.look("loop", "unpriced")) == len(watch.history) == 2
    stored = str(watch.database.query("SELECT * FROM _alerts"))
    assert "bob" not in stored and "ann" in stored
