"""A ledger whose tables were changed by hand: everything that reads it says so, and nothing says to wait."""

import sqlite3
from contextlib import closing

import pytest

from tallygate.config import load_config
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site
from tests.support.books import book, call_at


@pytest.fixture(scope="module")
def changed(launch_shared):
    project = launch_shared({"evaluation": {"judge": "gpt-4o-mini"}}, serve=False)
    book(project.database, [call_at("2026-06-01T00:00Z")])
    project.database.execute("ALTER TABLE calls RENAME COLUMN session TO conversation")
    project.database.execute("DROP TABLE keys")
    return project


def page(project, path):
    reply = Site(load_config(project.folder / "config.yaml"), None).answer(Ask(path, ""))
    return reply.status, reply.body.decode()


@pytest.mark.parametrize(
    ("command", "named"), [("calls", "session"), ("report --by session", "session"), ("keys list", "keys")]
)
def test_a_command_names_what_is_missing(changed, command, named):
    line = changed.mistake(*command.split())
    assert "refused a statement" in line and named in line
    assert "try again" not in line and "not available" not in line


def test_doctor_names_each_changed_table(changed):
    [finding] = [found for found in changed.json("doctor", status=1) if found["check"] == "database"]
    assert finding["status"] == "failed" and "backup" in finding["mend"]
    assert all(word in finding["detail"] for word in ("calls (", "session", "keys ("))


def test_a_page_names_what_is_missing(changed):
    status, body = page(changed, "/ui/calls")
    assert status == 500 and "refused a statement" in body and "session" in body
    assert "Try again" not in body


def test_another_programs_database_is_named_as_such_and_left_alone(launch):
    project = launch({"database": "theirs.db"}, serve=False)
    with closing(sqlite3.connect(project.location)) as theirs:
        theirs.execute("CREATE TABLE calls (phone_number)")
        line = project.mistake("report")
        status, body = page(project, "/ui")
        assert theirs.execute("SELECT name FROM sqlite_master").fetchall() == [("calls",)]
    assert "cannot keep the books in" in line and "calls already exists" in line
    assert status == 500 and "calls already exists" in body and "Try again" not in body


def test_doctor_finds_a_read_only_server(launch, postgres):
    url = postgres.new_database()
    project = launch({"database": url}, serve=False)
    project.database.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    [finding] = [found for found in project.json("doctor", status=1) if found["check"] == "database"]
    assert finding["status"] == "failed" and "read-only" in finding["detail"]
