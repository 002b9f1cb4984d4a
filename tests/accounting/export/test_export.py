import json
import os
import re
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting import money
from tallygate.accounting.database import migrations, schema
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.export.contents import Contents
from tallygate.accounting.export.snapshot import write_snapshot
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.selection_text import parse_zone
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.transcript import Message, Transcript
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import ScoreStore
from tallygate.proxy.access.key_store import KeyStore, hash_of
from tests.support.books import book, call_at
from tests.support.process import COMMAND, eventually
from tests.tallygate.dashboard.ledgers import PRICER, add_run, score

VIEWS = {"cost_by_day": ["day"], "cost_by_model": ["model"], "cost_by_day_and_model": ["day", "model"]}
VIEWS |= {"cost_by_request_model": ["request_model"]}
ANSWERS = {
    "english": "Refunds are paid within two weeks at the café.",
    "chinese": "员工每年有25天带薪年假，支持七天无理由退货。请问GPT模型。",
    "other": "明年再放假。東京タワーは高い。<script>alert(1)</script>",
}
PRIVATE = ("private-question", "private-feedback", "private-claim", "private-run-answer", "private-error", "Refunds")


def rows(file, sql):
    with closing(sqlite3.connect(file)) as export:
        export.row_factory = sqlite3.Row
        return [dict(row) for row in export.execute(sql)]


def column(file, sql):
    return [value for row in rows(file, sql) for value in row.values()]


def export(project, name, *flags):
    project.run("export", name, *flags)
    return project.folder / name


def links(file):
    tables = "sqlite_master t, pragma_foreign_key_list(t.name) k"
    return set(column(file, f"""SELECT t.name || '.' || k."from" || ' ' || k."table" FROM {tables}"""))


def assert_view_is_report(file, view, report_rows):
    shown = rows(file, f"SELECT * FROM {view}")
    for row in shown:
        assert row.pop("cost_as_float") == (row["cost"] and pytest.approx(float(row["cost"])))
    expected = [{name: row[name] for name in shown[0]} for row in report_rows]
    assert sorted(shown, key=str) == sorted(expected, key=str)


@pytest.fixture(scope="module")
def books(launch_shared):
    """Two days, two currencies, and a row in every public table. Its verdicts and labels are scripted."""
    project = launch_shared(serve=False)
    database = project.database
    project.secrets = [KeyStore(database).create(name, [], {}, False, None) for name in ("search", "unused")]
    for user, answer in ANSWERS.items():
        call = call_at("2026-06-01T10:00Z", user=user, key="search", tags={"team": "搜索"})
        book(database, [call], Transcript([Message("user", "private-question")], answer))
    ScoreStore(database).add([score(call.id, call.started_at, "rubric", False, "private-feedback", "private-claim")])
    LabelStore(database).add(Task(call.id, "rubric"), "fail")
    for run_id in ("with-calls", "without-calls"):
        add_run(database, run_id, "gpt-4o", set(), cases=2, text="private-run-answer")
    RunStore(database).finish("without-calls", {"status": "blocked", "to_unblock": ["private-error"]})
    others = [
        call_at("2026-06-01T11:00Z", kind="judge", parent_call_id=call.id),
        call_at("2026-06-01T17:00Z", kind="eval", run_id="with-calls"),
        call_at("2026-06-01T18:00Z", source="estimated"),
        call_at("2026-06-01T19:00Z", model="homemade"),
        call_at("2026-06-02T01:00Z", model="qwen-plus", pricer=PRICER),
    ]
    book(database, others)
    return project


@pytest.fixture(scope="module")
def plain(books):
    return export(books, "plain.db", "--tz", "Asia/Shanghai")


@pytest.fixture(scope="module")
def with_text(books):
    return export(books, "text.db", "--with-text")


@pytest.fixture(scope="module")
def datasette(plain, with_text):
    log = plain.with_name("datasette.log")
    command = [sys.executable, "-m", "datasette", "serve", plain, with_text, "--host", "127.0.0.1", "--port", "0"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            origin = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), 60)[0]
            with httpx2.Client(base_url=origin, trust_env=False, timeout=30) as client:
                yield client
        finally:
            server.terminate()


def test_calls_arrive_with_every_column_and_exact_amounts(books, plain):
    exported = {row["id"]: row for row in rows(plain, "SELECT * FROM calls")}
    assert len(exported) == 8
    for call in books.json("calls"):
        row = exported[call["id"]]
        assert row.keys() == {*schema.tables()["calls"].columns, "day"}
        for name, kind in schema.tables()["calls"].columns.items():
            if name in call:
                assert (json.loads(row[name] or "null") if kind == "json" else row[name]) == call[name], name


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_has_the_reports_rows(books, plain, view):
    report = books.json("report", "--by", ",".join(VIEWS[view]), "--tz", "Asia/Shanghai")
    assert_view_is_report(plain, view, report["rows"])


def test_days_are_local_and_currencies_and_unknowns_stand_apart(plain, with_text):
    sql = "SELECT day, currency, cost, estimated_calls, unpriced_calls FROM cost_by_day"
    assert [tuple(row.values()) for row in rows(plain, sql)] == [
        ("2026-06-01", "USD", "0.03", 0, 0),
        ("2026-06-02", None, None, 0, 1),
        ("2026-06-02", "CNY", "0.0018", 0, 0),
        ("2026-06-02", "USD", "0.015", 1, 0),
    ]
    assert [tuple(row.values()) for row in rows(with_text, sql)] == [
        ("2026-06-01", "USD", "0.045", 1, 1),
        ("2026-06-02", "CNY", "0.0018", 0, 0),
    ]
    assert column(plain, "SELECT time_zone FROM about") == ["Asia/Shanghai"]


PRICES = st.one_of(
    st.sampled_from([(None, None), ("0", None)]),
    st.tuples(st.integers(0, 10**21).map(money.from_picos), st.sampled_from(["USD", "CNY"])),
)
CALLS = st.tuples(st.integers(0, 4000), st.sampled_from(["a", "b", None]), st.booleans(), PRICES)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(CALLS, min_size=1, max_size=12), st.sampled_from(["UTC", "+05:45", "America/New_York"]))
def test_views_agree_with_the_report_for_any_amounts_across_a_change_of_clocks(tmp_path_factory, drawn, zone):
    folder, selection = tmp_path_factory.mktemp("any"), Selection(zone=parse_zone(zone))
    calls = []
    for minutes, model, is_estimated, price in drawn:
        moment = datetime(2026, 3, 7, tzinfo=UTC) + timedelta(minutes=minutes)
        calls.append(call_at(moment, source="estimated" if is_estimated else "reported", model=model))
        calls[-1].cost, calls[-1].currency = price
    with closing(open_database(str(folder / "ledger.db"))) as database:
        book(database, calls)
        write_snapshot(database, selection, folder / "out.db", with_text=False)
        for view, by in VIEWS.items():
            assert_view_is_report(folder / "out.db", view, cost_report(database, selection, by).rows)


def test_text_is_there_only_if_asked_for_and_key_hashes_never(books, plain, with_text):
    assert [text for text in PRIVATE if text.encode() in plain.read_bytes()] == []
    assert [text for text in PRIVATE if text.encode() not in with_text.read_bytes()] == []
    assert rows(plain, "SELECT verdict, feedback FROM scores") == [{"verdict": "fail", "feedback": None}]
    for file in (plain, with_text):
        assert column(file, "SELECT name FROM keys ORDER BY name") == ["search", "unused"]
        assert not any(hash_of(secret).encode() in file.read_bytes() for secret in books.secrets)
        assert column(file, r"SELECT name FROM sqlite_master WHERE name LIKE '\_%' ESCAPE '\'") == []


def test_the_tables_are_linked(with_text):
    assert links(with_text) == {
        "calls.key keys",
        "calls.parent_call_id calls",
        "calls.run_id runs",
        "run_attempts.run_id runs",
        *(f"{table}.call_id calls" for table in ("answers", "labels", "reviews", "scores", "transcripts")),
    }
    assert rows(with_text, "PRAGMA foreign_key_check") == []
    assert column(with_text, "PRAGMA integrity_check") == ["ok"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--where user=other",
            dict.fromkeys(("calls", "transcripts", "answers", "scores", "labels", "reviews", "keys"), 1),
        ),
        ("--where tag:team=搜索 --where user=english", {"calls": 1, "transcripts": 1, "answers": 1, "keys": 1}),
        ("--where kind=judge", {"calls": 1}),
        ("--where run=without-calls", {"runs": 1, "run_attempts": 2}),
        ("--since 2026-06-02 --until 2026-06-03 --tz +08:00", {"calls": 4, "keys": 2, "runs": 1, "run_attempts": 2}),
        ("--until 2020-01-01", {"keys": 2}),
    ],
)
def test_a_selection_takes_its_calls_and_only_what_belongs_to_them(books, flags, expected):
    listed = books.json("export", "part.SQLite", "--with-text", *flags.split())
    file = books.folder / "part.SQLite"
    assert {each["table"]: each["rows"] for each in listed if each["rows"]} == expected
    assert all(column(file, f"SELECT COUNT(*) FROM {each['table']}") == [each["rows"]] for each in listed)
    assert sum(column(file, "SELECT calls FROM cost_by_model")) == expected.get("calls", 0)
    assert rows(file, "PRAGMA foreign_key_check") == []
    assert ("calls.parent_call_id calls" in links(file)) == ("judge" not in flags)


def test_datasette_shows_every_table_and_view(datasette):
    for database in ("plain", "text"):
        index = datasette.get(f"/{database}.json").json()
        names = [each["name"] for each in index["tables"] + index["views"] if not each.get("hidden")]
        assert {"calls", "scores", *VIEWS} <= set(names) and ("answers" in names) == (database == "text")
        assert {datasette.get(f"/{database}/{name}").status_code for name in names} == {200}
    by_model = datasette.get("/plain/cost_by_model.json?_shape=array").json()
    assert {row["model"]: row["cost"] for row in by_model} == {
        "gpt-4o": "0.045",
        "homemade": None,
        "qwen-plus": "0.0018",
    }


def test_datasette_leads_from_a_score_to_its_call(datasette, plain):
    [call_id] = column(plain, "SELECT call_id FROM scores")
    assert f'href="/plain/calls/{call_id}"' in datasette.get("/plain/scores").text
    assert datasette.get(f"/plain/calls/{call_id}.json?_shape=array").json()[0]["user"] == "other"


@pytest.mark.parametrize(
    ("search", "found"),
    [
        *((words, ["english"]) for words in ("refund", "CAFE", '"two weeks"')),
        *((words, ["chinese"]) for words in ("年假", "薪", "带薪年假", "七天无理由退货", "25天", "gpt", "年假 退货")),
        ("员工每年有25天带薪年假，支持七天无理由退货。", ["chinese"]),
        ("假", ["chinese", "other"]),
        ("タワー", ["other"]),
        *((words, []) for words in ("假年", "5天", "假支", "private", '"weeks two"')),
    ],
)
def test_datasette_searches_answers(datasette, search, found):
    hits = datasette.get("/text/answers.json", params={"_search": search, "_shape": "array"}).json()
    assert sorted(hit["answer"] for hit in hits) == sorted(ANSWERS[name] for name in found)
    assert all(hit["question"] == "private-question" for hit in hits)


def test_what_is_booked_during_an_export_is_in_none_of_its_tables(launch, monkeypatch):
    project = launch(serve=False)
    rows_of = Contents.rows

    def judged_call():
        call = call_at(datetime.now(UTC))
        with closing(open_database(project.location)) as database:
            book(database, [call], Transcript([], "Hello"))
            ScoreStore(database).add([score(call.id, call.started_at, "rubric", True)])

    def with_a_writer_after_each_table(self, table):
        yield from rows_of(self, table)
        judged_call()

    judged_call()
    monkeypatch.setattr(Contents, "rows", with_a_writer_after_each_table)
    counts = write_snapshot(project.database, Selection(), project.folder / "out.db", with_text=True)
    assert [counts[table] for table in ("calls", "transcripts", "scores", "answers")] == [1, 1, 1, 1]
    tables_copied = counts.keys() - {"answers"}
    assert len(project.calls()) == 1 + len(tables_copied)


def test_a_proxy_goes_on_booking_while_it_is_exported(launch):
    proxy, done, statuses = launch({"evaluation": {"capture_rate": 1}}), threading.Event(), []

    def keep_calling():
        while not done.wait(0.005):
            statuses.append(proxy.chat().status_code)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        proxy.calls(1)
        file = export(proxy, "live.db", "--with-text")
    finally:
        done.set()
        caller.join()
    assert set(statuses) == {200} and len(proxy.calls(len(statuses))) == len(statuses)
    ids = column(file, "SELECT id FROM calls ORDER BY id")
    assert ids and ids == column(file, "SELECT call_id FROM answers ORDER BY call_id")
    assert sum(map(Decimal, column(file, "SELECT cost FROM cost_by_day"))) == len(ids) * Decimal("0.0075")


def test_memory_does_not_grow_with_the_ledger(launch):
    project, transcript = launch(serve=False), Transcript([], "word " * 4000)
    peaks = []
    for count in (250, 500):
        book(project.database, [call_at("2026-06-01T00:00Z") for _ in range(count)], transcript)
        tracemalloc.start()
        write_snapshot(project.database, Selection(), project.folder / "out.db", with_text=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.5


def test_a_later_migration_is_exported_with_no_change_here(launch, monkeypatch, request):
    later = "ALTER TABLE calls ADD COLUMN surcharge {money}; CREATE TABLE notes (call_id {text}, stars {int})"
    monkeypatch.setitem(migrations.MIGRATIONS, "later", later)
    schema.tables.cache_clear()
    request.addfinalizer(schema.tables.cache_clear)
    project = launch(serve=False)
    kept, left_out = book(project.database, [call_at("2026-06-01T00:00Z", user=user) for user in ("ann", "bo")])
    project.database.execute("UPDATE calls SET surcharge = '0.000000000001'")
    project.database.insert("notes", ("call_id", "stars"), [(kept.id, 5), (left_out.id, 1)])
    file = project.folder / "out.db"
    write_snapshot(project.database, Selection(filters={"user": ["ann"]}), file, with_text=False)
    assert rows(file, "SELECT surcharge, stars FROM calls, notes") == [{"surcharge": "0.000000000001", "stars": 5}]
    assert "notes.call_id calls" in links(file)


def test_nothing_but_an_earlier_export_is_ever_replaced(launch):
    project = launch({"database": "tallygate.db"}, serve=False)
    folder = project.folder
    book(project.database, [call_at("2026-06-01T00:00Z")])
    open_database(str(folder / "another-ledger.db")).close()
    (folder / "link.db").symlink_to("tallygate.db")
    os.link(folder / "tallygate.db", folder / "hard-link.db")
    (folder / "folder.db").mkdir()
    (folder / "open.db-wal").touch()
    before = sorted(folder.iterdir())
    for name, words in {
        "tallygate.db": "the ledger itself",
        "link.db": "the ledger itself",
        "hard-link.db": "not an earlier export",
        "another-ledger.db": "not an earlier export",
        "folder.db": "not an earlier export",
        "open.db": "has the file open",
        "nowhere/out.db": "No such file or directory",
        "out.csv": "end it in .db",
        "out": "end it in .db",
    }.items():
        assert words in project.mistake("export", name)
    assert sorted(folder.iterdir()) == before and len(project.calls()) == 1


def test_an_export_with_text_is_for_its_owner_alone(books):
    assert export(books, "with-text.db", "--with-text").stat().st_mode & 0o777 == 0o600


def test_a_replaced_export_stays_as_private_as_it_was(books):
    file = books.folder / "private.db"
    file.touch(0o600)
    assert export(books, file.name).stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def large(launch_shared):
    """A ledger that takes a moment to export, and an export from when it had one call."""
    project = launch_shared(serve=False)
    book(project.database, [call_at("2026-06-01T00:00Z")])
    earlier = export(project, "out.db").read_bytes()
    book(project.database, [call_at("2026-06-01T00:00Z") for _ in range(200)], Transcript([], "带薪年假" * 2000))

    def is_as_before():
        return (project.folder / "out.db").read_bytes() == earlier and not list(project.folder.glob(".*"))

    project.is_as_before = is_as_before
    return project


def test_a_full_disk_leaves_the_earlier_export(large):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    command = [*COMMAND, "export", "out.db", "--with-text"]
    done = subprocess.run(command, cwd=large.folder, preexec_fn=limit_files, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "cannot write" in line and "has room" in line
    assert large.is_as_before()


def test_being_stopped_leaves_the_earlier_export(large):
    with subprocess.Popen([*COMMAND, "export", "out.db", "--with-text"], cwd=large.folder) as process:
        eventually(lambda: list(large.folder.glob(".*/draft")))
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130 and large.is_as_before()


def test_no_other_command_loads_sqlite_utils():
    code = (
        "import sys, click; from tallygate.cli import COMMANDS, tallygate; "
        "[tallygate.get_command(click.Context(tallygate), name) for name in COMMANDS if name != 'export']; "
        "sys.exit('sqlite_utils' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
