"""A database's errors are told apart by what can be done about them: wait, drop the row, or mend the SQL."""

import os
from contextlib import closing

import pytest

from tallygate.accounting.database import schema
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import DatabaseUnavailable, RowRefused, StatementRefused
from tallygate.accounting.database.sqlite import SQLite

LABEL_COLUMNS = ("call_id", "evaluator", "label", "labelled_at")


@pytest.fixture(scope="module")
def location(tmp_path_factory, new_ledger):
    ledger = new_ledger()
    return ledger if "://" in ledger else os.path.join(tmp_path_factory.mktemp("errors"), ledger)


@pytest.fixture
def database(location):
    with closing(open_database(location)) as database:
        yield database


@pytest.mark.parametrize(
    ("sql", "params", "named"),
    [
        ("SELEKT 1", [], "SELEKT"),
        ("SELECT 1 FROM cals", [], "cals"),
        ("SELECT modle FROM calls", [], "modle"),
        ('SELECT "usre" FROM calls', [], "usre"),
        ('SELECT id FROM calls WHERE "usre" = ?', ["ann"], "usre"),
        ("SELECT no_such_function(id) FROM calls", [], "no_such_function"),
        ("SELECT call_id FROM scores, labels", [], "ambiguous"),
        ("SELECT id FROM calls WHERE SUM(seq) > 1", [], "aggregate"),
        ("SELECT id FROM calls WHERE id = ?", ["a", "b"], "2"),
        ("SELECT id FROM calls WHERE id = ?", [object()], "object"),
    ],
)
def test_a_wrong_statement_is_refused_however_it_is_run(database, sql, params, named):
    for run in (database.query, database.execute, lambda *args: list(database.stream(*args))):
        with pytest.raises(StatementRefused, match=named):
            run(sql, params)
    with pytest.raises(StatementRefused, match=named), database.transaction():
        database.execute(sql, params)
    assert database.query("SELECT COUNT(*) FROM calls") == [(0,)]


@pytest.mark.parametrize("on_conflict", ["", "ON CONFLICT DO NOTHING"])
def test_an_insert_tells_a_wrong_statement_from_a_wrong_row(database, on_conflict):
    with pytest.raises(StatementRefused, match="lables"):
        database.insert("lables", ["call_id"], [("a",)], on_conflict)
    with pytest.raises(StatementRefused, match="lable"):
        database.insert("labels", ["lable"], [("a",)], on_conflict)
    with pytest.raises(RowRefused):
        database.insert("labels", LABEL_COLUMNS, [("a", "b", None, "c")], on_conflict)


def test_text_that_cannot_be_encoded_is_a_wrong_row(database):
    with pytest.raises(RowRefused):
        database.insert("labels", LABEL_COLUMNS, [("\ud800", "b", "pass", "c")])


def test_quotes_inside_a_string_are_left_alone(database):
    assert database.query("""SELECT 'it''s {"a": "b"}', COUNT("user") FROM calls""") == [("""it's {"a": "b"}""", 0)]


def test_a_read_only_database_is_only_unavailable(database):
    is_sqlite = isinstance(database, SQLite)
    database.execute("PRAGMA query_only = ON" if is_sqlite else "SET default_transaction_read_only = on")
    with pytest.raises(DatabaseUnavailable, match=r"read-?only"):
        database.execute("DELETE FROM labels")


def test_a_locked_database_is_only_unavailable(database, location):
    with closing(open_database(location)) as other, other.transaction():  # noqa: SIM117
        with pytest.raises(DatabaseUnavailable, match="lock"), database.transaction(wait=0.01):
            pass


def test_a_full_file_is_only_unavailable(tmp_path):
    with closing(open_database(str(tmp_path / "small.db"))) as database:
        database.query("PRAGMA max_page_count = 1")
        with pytest.raises(DatabaseUnavailable, match="full"):
            database.insert("labels", LABEL_COLUMNS, [("a", "b", "x" * 100_000, "c")])


def test_what_only_postgresql_can_refuse(postgres):
    with closing(open_database(postgres.new_database())) as database:
        with pytest.raises(StatementRefused, match="operator does not exist"):
            database.query("SELECT 1 FROM calls WHERE id = seq")
        database.execute("CREATE ROLE with_no_rights")
        database.execute("SET ROLE with_no_rights")
        with pytest.raises(DatabaseUnavailable, match="grant this role"):
            database.query("SELECT 1 FROM calls")
        database.execute("RESET ROLE")
        with pytest.raises(DatabaseUnavailable):
            database.query("SELECT pg_terminate_backend(pg_backend_pid())")
        assert database.query("SELECT 1") == [(1,)]


def test_the_schema_is_that_of_a_real_ledger(database):
    assert schema.damage(database) == []
    calls = schema.tables()["calls"]
    assert [calls.columns[name] for name in ("seq", "user", "tags", "cost", "ttft_ms")] == [
        "int", "text", "json", "money", "real"
    ]  # fmt: skip
    assert schema.tables()["run_attempts"].primary_key == ("run_id", "case_id", "repeat")
