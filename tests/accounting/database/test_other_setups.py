"""Databases that are set up otherwise than ours."""

import shutil
import sqlite3

import pytest

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tests.support.books import book, call_at
from tests.support.process import run


@pytest.mark.parametrize(("in_url", "env"), [("", {"PGCLIENTENCODING": "LATIN1"}), ("?client_encoding=SQL_ASCII", {})])
def test_postgresql_keeps_any_language_whatever_encoding_the_client_was_given(launch, postgres, in_url, env):
    proxy = launch({"database": postgres.new_database() + in_url}, env)
    proxy.booked(proxy.chat(user="张伟🌍"))
    assert [call["user"] for call in proxy.json("calls")] == ["张伟🌍"]


def test_a_sqlite_that_allows_only_999_variables_takes_any_number_of_rows(tmp_path):
    database = open_database(str(tmp_path / "old.db"))
    database._connection().setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    columns = [f"c{number}" for number in range(70)]
    database.execute(f"CREATE TABLE wide ({', '.join(columns)})")
    database.insert("wide", columns, [(row,) * 70 for row in range(700)])
    assert database.query("SELECT COUNT(DISTINCT c69) FROM wide") == [(700,)]


@pytest.mark.parametrize("dimension", ["model", "request_model", "user", "session", "tag:team"])
def test_a_filter_takes_more_values_than_an_old_sqlite_has_variables(launch, dimension):
    database = launch(serve=False).database
    if isinstance(database, SQLite):
        database._connection().setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    wanted = ["7", 'a "名",\\{b}', "NULL"]
    for name in [*wanted, "07", "unwanted"]:
        fields = dict.fromkeys(["model", "request_model", "user", "session"], name)
        book(database, [call_at("2026-06-01T00:00Z", tags={"team": name}, **fields)])
    selection = Selection(filters={dimension: [*wanted, *(f"absent-{number}" for number in range(2000))]})
    assert {row["user"] for row in cost_report(database, selection, ["user"]).rows} == set(wanted)
    assert {call.user for call in CallStore(database).newest(selection, 0)} == set(wanted)


@pytest.mark.no_sql
def test_after_a_clean_stop_the_one_file_has_every_call(launch, tmp_path):
    proxy = launch({"database": "tallygate.db"})
    proxy.chat()
    proxy.stop()
    shutil.copy(proxy.folder / "tallygate.db", tmp_path)
    assert "gpt-4o" in run("report", cwd=tmp_path).stdout
