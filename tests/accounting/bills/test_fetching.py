"""`tallygate reconcile --from`: keys, failures, and days that are not over."""

from datetime import UTC, datetime

import pytest

from tests.support import replies
from tests.support.billing import ADMIN_KEY, OpenAIAccount, Used
from tests.support.books import book, call_at

pytestmark = pytest.mark.no_sql
FETCH = ("reconcile", "--from", "main", "--since", "2026-06-01", "--until", "2026-06-03")


@pytest.fixture
def project(launch):
    project = launch(env={"OPENAI_ADMIN_KEY": ADMIN_KEY}, serve=False)
    book(project.database, [call_at("2026-06-01T12:00Z")])
    return project


@pytest.fixture
def account(provider):
    account = OpenAIAccount({"gpt-4o": {"input": "2.5", "output": "10"}})
    account.charge(datetime(2026, 6, 1).date(), "gpt-4o", Used(1000, 500))
    provider.script = account.answer
    return account


def test_today_is_incomplete_while_the_provider_has_less(project, account):
    now = datetime.now(UTC)
    book(project.database, [call_at(now), call_at(now)])
    account.charge(now.date(), "gpt-4o", Used(1000, 500))
    [row] = project.json("reconcile", "--from", "main", status=1)["rows"]
    assert (row["day"], row["difference"], row["cause"]) == (str(now.date()), "-0.0075", "incomplete_day")


def test_a_rate_limit_is_waited_out_and_usage_is_not_essential(project, account, provider):
    failures = [replies.error(429, retry_after="0"), replies.error(503, retry_after="0")]

    def answer(seen):
        if "usage" in seen.path:
            return replies.error(404)
        return failures.pop() if failures else account.answer(seen)

    provider.script = answer
    result = project.json(*FETCH)
    assert result["rows"][0]["billed"] == "0.0075" and "404" in result["bills"][0]["warnings"][0]


def test_a_refused_key_is_not_repeated(project, account):
    project.env = {"OPENAI_ADMIN_KEY": "an-ordinary-key"}
    line = project.mistake(*FETCH)
    assert "OPENAI_ADMIN_KEY; it needs an admin key" in line and "an-ordinary-key" not in line


def test_a_missing_key_or_another_providers_sends_nothing(project, provider):
    for env, words in [({}, "is not set"), ({"OPENAI_ADMIN_KEY": "sk-ant-admin01-abc"}, "a key of anthropic")]:
        project.env = env
        assert words in project.mistake(*FETCH)
    assert provider.requests == []


def test_a_part_of_a_bill_never_passes_for_the_whole(project, provider):
    endless = replies.whole({"data": [], "has_more": True, "next_page": "again"})
    for script, words in [
        (endless, "do not lead to an end"),
        ([endless, replies.error(400)], "answered 400"),
        (replies.Reply(b"<html>"), "not whole JSON"),
    ]:
        provider.script = script
        assert words in project.mistake(*FETCH)
    assert "no bill has been reconciled" in project.mistake("reconcile", "--last")


def test_an_upstream_that_cannot_be_asked_gets_the_reason(project, closed_port):
    down = {"base_url": f"http://127.0.0.1:{closed_port}/v1"}
    project.configure(project.config | {"upstreams": {"main": down | {"provider": "openai"}, "other": down}})
    assert "does not answer" in project.mistake(*FETCH)
    assert "pass its bill as a file" in project.mistake("reconcile", "--from", "other")
    assert "use one of main, other" in project.mistake("reconcile", "--from", "mian")
