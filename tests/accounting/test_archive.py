"""Archived calls are in exactly one file, whole, and every figure either counts them or says that it does not."""

import errno
import json
import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.archive import rows, staying
from tallygate.accounting.call import Usage
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import cap_store, rollups
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import archive_gaps
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.settings import Cap
from tallygate.accounting.transcript import Transcript
from tallygate.config import load_config
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.site import Site
from tests.support import forks
from tests.support.books import book, call_at
from tests.support.references import DOCS

JUNE = datetime(2026, 6, 1, tzinfo=UTC)
CUT = "2026-06-03"
SCORE = ("grounded", "1", "pass", 0.75, "", '{"a": 1}', "2026-06-01T00:00:00.000000Z")


def three_days():
    """Twelve calls a day."""
    return [
        call_at(
            JUNE + timedelta(hours=2 * number, minutes=7, microseconds=number),
            Usage(1000 + number, 333),
            model=("gpt-4o", "gpt-4o-mini")[number % 2],
            user=("ann-42", "bob", "名前")[number % 3],
            session=f"run-{number // 5}",
            tags={"team": ("search", "ads")[number % 4 == 3], **({"crm": "crm:ann-42"} if number % 3 == 0 else {})},
            duration_ms=0.1 * number,
            stream=number % 2 == 0,
        )
        for number in range(36)
    ]


def filled(launch, config=None):
    project = launch(config, serve=False)
    calls = book(project.database, three_days())
    columns = ("call_id", "evaluator", "evaluator_version", "verdict", "score", "feedback", "metadata", "created_at")
    with project.database.transaction():
        project.database.insert("scores", columns, [(calls[0].id, *SCORE)])
    return project, calls


def folder_of(project):
    return project.folder / "tallygate.archive"


def in_files(project):
    from tallygate.accounting.archive import parquet

    paths = folder_of(project).glob("*.parquet")
    return sorted(row for path in paths for batch in parquet.read(path, 100) for row in batch)


def in_ledger(project):
    return sorted(rows.read(project.database, "1 = 1", []))


def mover(project, caps=(), before=CUT):
    from tallygate.accounting.archive.moving import Mover

    folder_of(project).mkdir(exist_ok=True)
    return Mover(project.database, folder_of(project), before, staying.may_go(staying.reasons(project.database, caps)))


def archived(launch, config=None):
    project, calls = filled(launch, config)
    assert sum(file.calls for file in mover(project).files()) == 24
    return project, calls


def sums_of(database):
    ways = (["hour", "model"], ["day", "user"], ["hour", "tag:team"], ["day", "tag:crm"], ["prompt"])
    return [cost_report(database, Selection(), by) for by in ways]


@pytest.fixture(scope="module")
def shared(launch_shared):
    """Nothing may change it."""
    project, calls = filled(launch_shared)
    before = in_ledger(project), sums_of(project.database)
    done = project.run("archive", "--before", "2026-06-03T08:05", "--tz", "Asia/Shanghai", "--format", "json")
    return project, calls, before, done


def test_every_value_is_in_a_file_or_the_ledger_and_the_sums_stay(shared):
    project, _, (rows_before, sums_before), done = shared
    result = json.loads(done.stdout)
    assert (result["before"], [file["calls"] for file in result["files"]]) == ("2026-06-03T00:00:00.000000Z", [12, 12])
    assert "rounded down to a quarter hour" in done.stderr
    assert (in_files(project), in_ledger(project)) == (rows_before[:24], rows_before[24:])
    assert sums_of(project.database) == sums_before
    assert project.database.query("SELECT * FROM scores") == []
    assert project.database.query("SELECT SUM(calls) FROM _tasks") == [(12,)]


def test_duckdb_gives_what_the_manual_shows_and_the_exact_cost(shared):
    import duckdb

    project, calls, *_ = shared
    page = (DOCS / "archive.md").read_text()
    query, shown = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("sql", "text"))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        assert str(duck.sql(query.replace("tallygate.archive", str(folder_of(project))))).strip() == shown.strip()
        figures = "sum(cost), epoch_us(max(started_at)), count(*) FILTER (stream), max(scores::JSON ->> '$[0].verdict')"
        [found] = duck.sql(f"SELECT {figures} FROM '{folder_of(project)}/*.parquet'").fetchall()
    cost = sum(Decimal(call.cost) for call in calls[:24])
    assert (found[0], timestamps.from_micros(found[1]), *found[2:]) == (cost, calls[23].started_at, 12, "pass")


def test_a_cost_report_is_whole_unless_it_says_otherwise(shared):
    project, calls, *_ = shared
    dice, whole, warned = random.Random(1), 0, 0
    for _ in range(200):
        step = dice.choice((1, 15, 1440))
        since, until = (JUNE + timedelta(minutes=step * n) for n in sorted(dice.sample(range(4320 // step + 1), 2)))
        zone = dice.choice((UTC, ZoneInfo("Asia/Kathmandu")))
        by = dice.choice((["model"], ["day", "user"], ["user"], ["hour", "tag:team"], ["session"]))
        user = dice.choice((None, None, "bob"))
        selection = Selection(since, until, {"user": [user]} if user else {}, zone)
        within = [call for call in calls if since <= datetime.fromisoformat(call.started_at) < until]
        expected = sum(user in (None, call.user) for call in within)
        missing = expected - sum(row["calls"] for row in cost_report(project.database, selection, by).rows)
        notice = archive_gaps.of_sums(project.database, selection, by)
        if notice is None:
            assert missing == 0
            whole += 1
        else:
            about, count = re.search(r"(up to )?(\d+) call", notice).groups()
            assert missing <= int(count) if about else missing == int(count)
            warned += 1
    assert min(whole, warned) > 40


@pytest.mark.parametrize(
    "command",
    [
        "report --by session --format csv",
        "calls --format json",
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in (
                *(f"report {kind}" for kind in ("latency", "context", "tokens", "savings", "tasks", "quality")),
                *("tasks", "scores", "export out.db", "export out.csv --as focus", "reprice --dry-run"),
            )
        ),
    ],
)
def test_what_needs_the_rows_says_how_many_it_lacks(shared, command):
    project = shared[0]
    assert re.search(r"Archived.*: 24 calls of this period", project.run(*command.split()).stderr)
    assert "of this period" not in project.run(*command.split(), "--since", CUT).stderr


@pytest.mark.slow
def test_a_task_that_began_before_the_cut_does_not_pass_for_whole(launch):
    project = launch(serve=False)
    named = [call_at(JUNE + timedelta(days=day), Usage(9, 9), task="long-run") for day in (1, 2, 3)]
    book(project.database, [*named, call_at(JUNE + timedelta(days=9), Usage(9, 9))])
    list(mover(project).files())
    for command in (["tasks"], ["report", "tasks"]):
        assert "Archived: calls up to 2026-06-02" in project.run(*command, "--since", "2026-06-04").stderr
        assert "Archived" not in project.run(*command, "--since", "2026-06-05").stderr
    assert "Archived" in project.run("tasks", "long-run", "--since", "2026-06-05").stderr
    site = Site(load_config(project.folder / "config.yaml", {}), None)
    with closing(site._opened()):
        assert b"Archived: calls up to" in site.answer(Ask("/ui/tasks", "since=2026-06-04&tz=UTC")).body
        assert b"Archived: calls up to" in site.answer(Ask("/ui/tasks/steps", "id=long-run&tz=UTC")).body
        assert b"Archived" not in site.answer(Ask("/ui/tasks", "since=2026-06-05&tz=UTC")).body


@pytest.mark.slow
def test_a_snapshot_itself_says_what_it_lacks(shared, tmp_path):
    def archived_in(*period):
        shared[0].run("export", str(tmp_path / "out.db"), *period)
        with closing(sqlite3.connect(tmp_path / "out.db")) as export:
            return export.execute("SELECT archived FROM about").fetchone()[0]

    assert "24 calls" in archived_in()
    assert archived_in("--since", CUT) is None


def test_a_page_says_so_and_counts_only_what_its_viewer_may_see(shared):
    site = Site(load_config(shared[0].folder / "config.yaml", {}), None)

    def page(path, query, **tags):
        return site.answer(Ask(path=path, query=query, form=None, viewer=Viewer(tags=tags))).body.decode()

    with closing(site._opened()):
        for path in ("/ui", "/ui/calls", "/ui/tasks", "/ui/savings", "/ui/quality"):
            assert "Archived: 24 calls" in page(path, "period=all&tz=UTC")
        assert "Archived: 6 calls" in page("/ui", "period=all&tz=UTC", team="ads")
        assert "Archived" not in page("/ui", f"since={CUT}&tz=UTC")
        last_day = f"since={CUT}&until=2026-06-04&tz=UTC"
        link_to_the_day_before = "since=2026-06-02"
        assert link_to_the_day_before in page("/ui", last_day)
        assert link_to_the_day_before not in page("/ui", f"{last_day}&where=outcome%3Dok")


@pytest.mark.slow
def test_reconcile_leaves_out_archived_days_and_a_call_says_where_it_went(shared):
    project, calls, *_ = shared
    lines = [f"{call.started_at[:10]},{call.model},{call.cost},USD\n" for call in calls]
    (project.folder / "bill.csv").write_text("day,model,amount,currency\n" + "".join(lines))
    done = project.run("reconcile", "bill.csv", "--format", "json")
    assert "The days up to 2026-06-02 are left out" in done.stdout + done.stderr
    assert "are archived" in project.mistake("reconcile", "bill.csv", "--until", CUT)
    assert "has been archived" in project.mistake("calls", calls[0].id[:16])
    assert "has been archived" in project.mistake("eval", "explain", calls[0].id[:16])
    assert "has been archived" in project.run("tasks", calls[0].id[:16], status=2).stderr


def test_sums_and_total_caps_survive_a_rebuild_and_a_journal_read_again(launch):
    project, calls = filled(launch)
    database, cap = project.database, Cap(amount=100, period="total", per="user")
    cap_store.register(database, [cap])
    before = sums_of(database), cap_store.spent_and_held(database, cap)
    list(mover(project, before="2026-06-02T12:00").files())
    book(database, calls)
    with database.transaction():
        database.execute("UPDATE _days SET calls = 99 WHERE started_at >= ?", [CUT])
    rollups.rebuild(database)
    cap_store.recount(database)
    assert (sums_of(database), cap_store.spent_and_held(database, cap)) == before
    assert (len(in_ledger(project)), rollups.count_calls(database, Selection())) == (18, 36)
    book(database, [call_at(calls[0].started_at)])
    assert (len(in_ledger(project)), rollups.count_calls(database, Selection())) == (19, 37)


def test_calls_that_are_still_needed_stay_and_no_seq_is_used_twice(launch):
    project = launch(serve=False)
    database = project.database
    plain, held, labelled = book(database, [call_at(JUNE) for _ in range(3)])
    book(database, [call_at(JUNE, outcome="pending"), call_at(JUNE, session="run")])
    book(database, [call_at(JUNE)], Transcript(messages=[], answer="Hello"))
    [last] = book(database, [call_at(JUNE)])
    with database.transaction():
        database.execute("INSERT INTO _cap_holds VALUES (?, 'total all', '', '', 'USD', '1', '1')", [held.id])
        database.execute("INSERT INTO labels VALUES (?, 'grounded', 'pass', '')", [labelled.id])
    caps = [Cap(amount=1, period="total", per="session")]
    counts = staying.count(database, staying.reasons(database, caps), CUT)
    assert counts == {None: 2} | dict.fromkeys(("held", "labelled", "pending", "task_cap", "text"), 1)
    list(mover(project, caps).files())
    assert [row[rows.ID_AT] for row in in_files(project)] == [plain.id, last.id]
    book(database, [call_at(JUNE)])
    assert sorted(row[rows.SEQ_AT] for row in in_files(project) + in_ledger(project)) == list(range(1, 9))


def test_a_call_that_changes_after_it_was_written_stays_out_of_the_file(launch, monkeypatch):
    from tallygate.accounting.archive import finishing

    project, calls = filled(launch)

    def change(folder):
        with project.database.transaction():
            project.database.execute("UPDATE calls SET finish_reason = 'changed' WHERE id = ?", [calls[3].id])

    monkeypatch.setattr(finishing, "sync_folder", change)
    assert [file.calls for file in mover(project).files()] == [11, 12]
    assert (len(in_files(project)), in_ledger(project)[0][rows.ID_AT]) == (23, calls[3].id)


def test_a_file_that_does_not_read_back_takes_no_call(launch, monkeypatch):
    project, _ = filled(launch)
    before, fsync = in_ledger(project), os.fsync

    def spoil(descriptor):
        for draft in folder_of(project).glob("*.unfinished"):
            with draft.open("r+b") as file:
                file.seek(40)
                file.write(b"spoilt")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spoil)
    with pytest.raises(UserError, match="unfinished"):
        list(mover(project).files())
    assert in_ledger(project) == before
    assert (list(folder_of(project).iterdir()), ArchiveStore(project.database).files()) == ([], [])


def killed_at(step, project, *args):
    command, env = [sys.executable, "-m", "tests.support.dying", *args], os.environ | {"DIE_AT_STEP": str(step)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    status = forks.popen(command, cwd=project.folder, env=env, **quiet).wait(60)
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.slow
def test_killed_at_any_step_it_loses_and_doubles_nothing(launch):
    from tallygate.accounting.archive import finishing

    for step in range(2, 30):
        project = launch(serve=False)
        book(project.database, three_days()[18:26])
        before = in_ledger(project)
        was_killed = killed_at(step, project, "archive", "--before", CUT)
        assert not set(in_files(project)) & set(in_ledger(project))
        for file in ArchiveStore(project.database).files():
            finishing.finish(project.database, file)
        list(mover(project).files())
        assert (in_files(project), in_ledger(project)) == (before[:6], before[6:])
        assert {path.suffix for path in folder_of(project).iterdir()} == {".parquet"}
        if not was_killed:
            break
    assert 9 < step < 29


@pytest.mark.slow
def test_the_command_finishes_a_killed_run_beside_a_proxy(launch):
    proxy, _ = filled(lambda config, serve: launch(config))
    before = in_ledger(proxy)
    assert killed_at(6, proxy, "archive", "--before", CUT)
    assert [(file["calls"], file["state"]) for file in proxy.json("archive", "--list")] == [(3, "unfinished")]
    assert proxy.json("archive", "--before", CUT, "--dry-run")["calls"] == 21
    reply = proxy.chat()
    assert proxy.json("archive", "--before", CUT)["calls"] == 21
    assert in_files(proxy) == before[:24] and proxy.booked(reply).outcome == "ok"


def names_left(project):
    tables = ("calls", "_user_days", "_tag_days", "_tag_quarters")
    return [table for table in tables if "ann-42" in str(project.database.query(f"SELECT * FROM {table}"))]


@pytest.mark.slow
def test_forget_reaches_the_files_and_gives_the_sums_of_an_unarchived_ledger(launch):
    (project, calls), (plain, _) = archived(launch), filled(launch)
    assert project.json("forget", "--user", "ann-42", "--dry-run")["calls"] == 12
    for each in (project, plain):
        assert each.json("forget", "--user", "ann-42")["calls"] == 12
    assert sums_of(project.database) == sums_of(plain.database)
    assert project.database.query("SELECT call_id, score FROM scores") == [(calls[0].id, 0.75)]
    assert project.json("forget", "--call", calls[1].id[:16])["calls"] == 1
    list(mover(project).files())
    assert names_left(project) == [] and "ann-42" not in str(in_files(project))
    ids = [row[rows.ID_AT] for row in in_files(project) + in_ledger(project)]
    assert sorted(ids) == [call.id for call in calls]


@pytest.mark.slow
def test_forget_names_a_file_that_was_moved_away_and_reaches_it_once_it_is_back(launch):
    (project, _), (plain, _) = archived(launch), filled(launch)
    plain.run("forget", "--user", "ann-42")
    away = folder_of(project).rename(project.folder / "away")
    outcome = project.json("forget", "--user", "ann-42", status=1)
    assert all(path.name in str(outcome["not_reached"]) for path in away.iterdir())
    assert names_left(project) == [] and sums_of(project.database) == sums_of(plain.database)
    away.rename(folder_of(project))
    assert project.json("forget", "--user", "ann-42")["calls"] == 8
    assert names_left(project) == [] and sums_of(project.database) == sums_of(plain.database)


@pytest.mark.slow
def test_copy_ledger_brings_the_sums_even_after_an_earlier_copy(launch, postgres):
    project, calls = filled(launch, {"database": "tallygate.db"})
    first, second = postgres.new_database(), postgres.new_database()
    project.run("copy-ledger", first)
    list(mover(project, before="2026-06-02T12:00").files())
    own = call_at(JUNE)
    for url in (first, second):
        with closing(open_database(url)) as target:
            book(target, [own])
    for url in (first, second, second):
        project.run("copy-ledger", url)
    book(project.database, [own])
    for url in (first, second):
        with closing(open_database(url)) as target:
            book(target, calls)
            assert sums_of(target) == sums_of(project.database)
            assert target.query("SELECT COUNT(*) FROM calls") == [(19,)]


@pytest.mark.no_sql
def test_mistakes_are_named_and_move_nothing(launch, monkeypatch):
    from tallygate.accounting.archive import finishing
    from tallygate.cli import tallygate

    project, _ = filled(launch)
    assert "cannot make the folder" in project.mistake("archive", "--before", CUT, "--to", "config.yaml/files")
    with finishing.alone_in([project.folder]):
        assert "is at work" in project.mistake("archive", "--before", CUT, "--to", ".")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.chdir(project.folder)
    with pytest.raises(UserError, match=r"pip install '\.\[archive\]'"):
        tallygate.main(["archive", "--before", CUT], standalone_mode=False)
    assert len(in_ledger(project)) == 36


@pytest.mark.slow
@pytest.mark.no_sql
def test_a_slip_that_would_take_every_call_or_misplace_them_is_refused(launch):
    project, _ = filled(launch)
    assert "minutes or months" in project.mistake("archive", "--before", "3m")
    assert "in the future" in project.mistake("archive", "--before", "2999-06-01")
    assert "a folder on this machine" in project.mistake("archive", "--before", CUT, "--to", "s3://bucket/calls")
    assert len(in_ledger(project)) == 36


@pytest.mark.no_sql
def test_a_read_only_folder_is_named_as_the_cause_and_leaves_nothing_unfinished(launch, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    project, _ = filled(launch)
    moving = mover(project)
    with monkeypatch.context() as read_only:
        read_only.setattr("pathlib.Path.open", refuse)
        read_only.setattr("pathlib.Path.unlink", refuse)
        with pytest.raises(UserError, match=r"cannot write .*: Read-only"):
            list(moving.files())
    assert ArchiveStore(project.database).files() == [] and len(in_ledger(project)) == 36


@pytest.mark.slow
@pytest.mark.no_sql
def test_verify_finds_a_file_that_is_damaged_swapped_stale_or_gone(launch):
    def states(status):
        done = project.run("archive", "--verify", "--format", "json", status=status)
        return [file["state"] for file in json.loads(done.stdout)]

    project, _ = archived(launch)
    first, second = sorted(folder_of(project).iterdir())
    whole = first.read_bytes()
    assert states(0) == ["verified", "verified"]
    for wrong in (whole[:-9], whole[:40] + b"rot" + whole[43:], second.read_bytes()):
        first.write_bytes(wrong)
        assert states(1) == ["damaged", "verified"]
    first.write_bytes(whole)
    project.run("forget", "--user", "bob")
    first.write_bytes(whole)
    second.unlink()
    assert states(1) == ["damaged", "moved away"]


@pytest.mark.slow
def test_doctor_names_files_that_are_missing_or_unfinished(launch):
    def findings():
        return [(each["status"], each["detail"]) for each in project.json("doctor") if each["check"] == "archive"]

    project, _ = archived(launch, {"local_servers": []})
    first, second = sorted(folder_of(project).iterdir())
    assert [status for status, _ in findings()] == ["ok"]
    second.unlink()
    missing = ("warning", f"cannot find 1 of 2 files, with 12 calls, such as {second}")
    assert findings() == [missing]
    first.rename(first.with_suffix(".unfinished"))
    with project.database.transaction():
        project.database.execute("UPDATE _archives SET is_finished = 0 WHERE name = ?", [first.name])
    assert findings() == [missing, ("warning", "a run left 1 file unfinished")]


@pytest.mark.slow
@pytest.mark.no_sql
def test_a_copy_of_the_whole_folder_leaves_the_originals_files_alone(launch, tmp_path_factory):
    project, _ = archived(launch, {"database": "tallygate.db"})
    before = in_files(project)
    copy = shutil.copytree(project.folder, tmp_path_factory.mktemp("staging") / "copy")
    of_the_copy = ("--config", str(copy / "config.yaml"))
    project.run("forget", "--user", "bob", *of_the_copy)
    assert in_files(project) == before
    listed = project.json("archive", "--verify", *of_the_copy)
    assert [(os.path.dirname(file["file"]), file["calls"]) for file in listed] == [(f"{copy}/tallygate.archive", 8)] * 2


@pytest.mark.slow
def test_on_postgres_it_neither_waits_for_a_writer_nor_holds_one_up(launch, postgres):
    project, _ = filled(launch, {"database": postgres.new_database()})
    moving = mover(project)
    with ThreadPoolExecutor(1) as elsewhere, project.database.shared_transaction():
        assert elsewhere.submit(lambda: sum(file.calls for file in moving.files())).result(timeout=20) == 24
