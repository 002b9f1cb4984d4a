"""`tallygate forget`, proved by searching the bytes of every file that is kept."""

import json
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tallygate.accounting import timestamps
from tallygate.accounting.database import schema
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.forgotten import NoticeStore
from tallygate.accounting.storable import to_json
from tallygate.accounting.transcript import Message, Transcript
from tallygate.alerts.store import AlertStore
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tallygate.service.forgetting.inventory import COLUMNS
from tests.support import replies
from tests.support.books import PRICER, book, call_at
from tests.support.process import FAST_CLOCK, eventually

# All that is Ann's has one mark in it, and all that is Bob's another.
ANN, BOB = "qzann", "qzbob"
NOW = "2026-06-01T08:20:00+00:00"
CAPS = [{"amount": 5, "period": "total", "per": per} for per in ("user", "tag:customer", "all")]


def files_with(project, mark):
    files = [*project.folder.glob("tallygate.db*"), *project.folder.glob("tallygate.journal/*")]
    if "://" in project.location:
        project.database.execute("CHECKPOINT")
        sql = "SELECT current_setting('data_directory'), oid FROM pg_database WHERE datname = current_database()"
        [(folder, number)] = project.database.query(sql)
        files += Path(folder, "base", str(number)).iterdir()
    # In another process: closing a SQLite file here would drop the locks of this process's own connection.
    found = subprocess.run(["grep", "-lsF", mark, "/dev/null", *files], capture_output=True, text=True, check=False)
    return found.stdout.split()


def sums(project):
    return [project.json("report", "cost", "--by", by) for by in ("model,kind", "tag:team", "day")]


def as_user(mark, **more):
    tags = f"team=search,customer=crm:{mark}-user,ticket={mark}-ticket"
    return {
        "x-tallygate-user": f"{mark}-user",
        "x-tallygate-session": f"{mark}-session",
        "x-tallygate-tags": tags,
    } | more


def answering(seen):
    """It repeats the caller's mark wherever a provider can."""
    mark = ANN if ANN.encode() in seen.body + seen.target.encode() else BOB
    if "/files" in seen.path:
        return replies.whole({"id": f"file-{mark}1", "object": "file"})
    if "/responses" in seen.path:
        status = "queued" if seen.method == "POST" else "completed"
        usage = None if seen.method == "POST" else replies.IO_USAGE
        return replies.whole(replies.response_body(status=status, usage=usage, id=f"resp_{mark}1"))
    if seen.json["model"] == "refusing":
        return replies.error(400, f"Cannot say {mark}")
    text = json.dumps({"reason": f"It says {mark}", "verdict": "yes"})
    if seen.json["model"] != "gpt-4o-mini":
        text = f"Hello {mark}"
    return replies.whole(replies.chat_body(text, id=f"chatcmpl-{mark}"), **{"x-request-id": f"req-{mark}"})


def use_everything(proxy, mark):
    headers = as_user(mark)
    judged = proxy.chat(messages=f"I am {mark}", headers=headers, user=f"{mark}-user")
    proxy.chat("refusing", f"I am {mark}", headers)
    proxy.post("/v1/files", {"name": mark}, headers)
    proxy.http.get(f"/v1/files/file-{mark}1", headers=headers)
    proxy.post("/v1/responses", {"model": "gpt-4o", "input": mark, "background": True}, headers)
    proxy.booked(proxy.http.get(f"/v1/responses/resp_{mark}1", headers=headers))
    assert mark in proxy.scores(judged)["relevancy"].feedback
    return judged


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def ledger(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "tallygate.db"


@pytest.mark.no_sql
def test_nothing_of_a_user_is_left_in_any_file_while_the_proxy_serves(launch, provider, ledger):
    provider.script = answering
    evaluation = {"sample_rate": 1, "capture_rate": 1, "judge": "gpt-4o-mini"}
    alerts = {"every": 0.2, "rules": [{"kind": "cap", "above": 0.0001}]}
    config = {"database": ledger, "caps": CAPS, "evaluation": evaluation, "alerts": alerts, "cache": True}
    config["rate_limits"] = [{"requests": 1000, "per": "user"}]
    proxy = launch(config, {"OPENAI_API_KEY": "sk-judge"})
    anns, bobs = use_everything(proxy, ANN), use_everything(proxy, BOB)
    proxy.run("eval", "export", "--out", "cases.jsonl")
    proxy.run("eval", "run", "cases.jsonl", "--model", "gpt-4o", status=None)
    proxy.calls(2, kind="judge")
    eventually(lambda: sum(ANN in alert.summary for alert in AlertStore(proxy.database).firing()) >= 2)
    proxy.database.execute("ANALYZE")
    before, bobs_call = sums(proxy), proxy.booked(bobs)

    dry = proxy.json("forget", "--user", f"{ANN}-user", "--dry-run")
    assert "team, ticket" in dry["not_reached"][0] and proxy.transcript(anns) and files_with(proxy, ANN)
    done = proxy.json("forget", "--user", f"{ANN}-user", "--tag", "ticket")

    assert files_with(proxy, ANN) == [] and files_with(proxy, BOB)
    counts = [
        [report[name] for name in ("calls", "transcripts", "judge_calls", "run_attempts")] for report in (dry, done)
    ]
    assert counts == [[6, 1, 1, 1]] * 2
    assert sums(proxy) == before and proxy.booked(bobs) == bobs_call and BOB in proxy.transcript(bobs).answer
    assert proxy.scores(anns)["relevancy"].verdict == "pass"
    assert {row["user"] for row in proxy.json("report", "cost", "--by", "user")["rows"]} == {
        "(forgotten)",
        f"{BOB}-user",
        None,
    }
    rollups.rebuild(proxy.database)
    assert sums(proxy) == before
    assert proxy.booked(proxy.chat(headers=as_user(ANN))).user == f"{ANN}-user"


@pytest.mark.no_sql
def test_a_call_under_way_is_booked_without_its_user_and_no_other_call_is_lost(launch, provider, ledger):
    proxy = launch(
        {"database": ledger, "caps": CAPS, "evaluation": {"capture_rate": 1}, "listen": {"port": 0, "workers": 2}}
    )
    is_forgotten = threading.Event()

    def pieces():
        yield replies.chunk(ANN)
        while not is_forgotten.is_set():
            yield 0.02
        yield from replies.chat_stream(ANN).body

    def keep_calling():
        statuses = []
        while not is_forgotten.wait(0.01):
            statuses.append(proxy.chat(headers=as_user(BOB)).status_code)
        return statuses

    provider.script = lambda seen: streaming(pieces()) if seen.json.get("stream") else replies.chat()
    with proxy.open_stream(headers=as_user(ANN)) as stream, ThreadPoolExecutor() as pool:
        # The open call keeps its segment of the journal, and so this one's lines too.
        proxy.booked(proxy.chat(messages=ANN, headers=as_user(ANN)))
        others = pool.submit(keep_calling)
        try:
            assert proxy.json("forget", "--user", f"{ANN}-user", "--tag", "ticket")["calls"] == 2
            assert files_with(proxy, ANN) == []
        finally:
            is_forgotten.set()
        stream.read()
    late = proxy.booked(stream)
    assert (late.user, late.outcome, proxy.transcript(stream)) == ("(forgotten)", "ok", None) and float(late.cost) > 0
    proxy.stop()
    assert set(others.result()) == {200} and len(proxy.calls()) == len(others.result()) + 2
    assert files_with(proxy, ANN) == []


@pytest.mark.slow
def test_a_busy_user_s_leases_are_not_written_again(launch, ledger):
    proxy = launch({"database": ledger, "caps": [cap | {"amount": 5000} for cap in CAPS]})

    def lease_holders_after_a_burst(mark):
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda _: proxy.chat(headers=as_user(mark)).status_code, range(16))) == {200}
        return {who for (who,) in proxy.database.query("SELECT who FROM _cap_leases")}

    eventually(lambda: {f"{ANN}-user", f"crm:{ANN}-user"} <= lease_holders_after_a_burst(ANN))
    proxy.json("forget", "--user", f"{ANN}-user", "--tag", "ticket")
    # Bob gets his from a renewal, which would have written Ann's too.
    eventually(lambda: f"{BOB}-user" in lease_holders_after_a_burst(BOB))
    assert files_with(proxy, ANN) == []


def streaming(steps):
    reply = replies.stream()
    reply.body = steps
    return reply


def test_a_dead_process_s_journal_is_stripped_and_its_calls_still_count(launch):
    project = launch(serve="later")
    book(project.database, [call_at(NOW)])
    ended, began, refused, torn = (call_at(NOW, user="u", session=ANN, tags={"who": "u"}) for _ in range(4))
    text = Transcript([Message("user", ANN)], ANN)
    entries = [
        Entry(VERSION, "ended", ended, text),
        Entry(VERSION, "began", began),
        Entry(VERSION, "ended", call_at(NOW, user=BOB)),
    ]
    folder = project.folder / "tallygate.journal"
    folder.mkdir()
    (folder / "1-a.lock").touch()
    lines = [*map(to_json, entries), to_json(Entry(VERSION, "ended", torn, text))[:-9]]
    (folder / "1-a.0000000001.jsonl").write_bytes(b"\n".join(lines))
    (folder / "refused.jsonl").write_bytes(
        to_json(Entry(VERSION, "ended", replace(refused, status=2**70), text)) + b"\n"
    )
    project.run("forget", "--user", "u")
    assert files_with(project, ANN) == []
    project.start()
    assert {call.id: call.cost for call in project.calls(4)}.items() >= {
        ended.id: ended.cost,
        began.id: began.cost,
    }.items()
    project.stop(signal.SIGTERM)
    assert files_with(project, ANN) == [] and files_with(project, BOB)


def test_a_session_or_a_call_goes_alone_and_frees_nothing_under_a_cap(launch, provider):
    proxy = launch({"caps": CAPS, "evaluation": {"capture_rate": 1}})
    first, second, third = (
        proxy.chat(headers={"x-tallygate-user": "u", "x-tallygate-session": name}) for name in "abb"
    )
    proxy.booked(third)
    caps = proxy.json("caps")
    proxy.run("forget", "--session", "a", "--call", proxy.booked(second).id[:-2].upper())
    assert [proxy.booked(reply).session for reply in (first, second, third)] == [None, None, "b"]
    assert [bool(proxy.transcript(reply)) for reply in (first, second, third)] == [False, False, True]
    assert proxy.json("caps") == caps


def test_a_call_stands_for_every_attempt_of_its_request(launch):
    project = launch(serve=False)
    first = call_at(NOW, user=ANN)
    first.request_id = first.id
    _, last = book(project.database, [first, call_at(NOW, user=ANN, request_id=first.id, attempt=2)])
    assert project.json("forget", "--call", last.id)["calls"] == 2 and files_with(project, ANN) == []


def test_what_comes_in_late_about_a_forgotten_call_is_stripped_too(launch):
    project = launch(serve=False)
    database = project.database
    judged = call_at(NOW, user=ANN, tags={"customer": ANN})
    pending = call_at(NOW, user=ANN, api="responses", outcome="pending", response_id=f"resp_{ANN}")
    book(database, [judged, pending])
    assert "1 background response" in project.run("forget", "--user", ANN).stdout
    [judges] = book(database, [call_at(timestamps.now(), kind="judge", parent_call_id=judged.id, tags=judged.tags)])
    ScoreStore(database).add([Score(judged.id, "e", "1", "fail", 0, ANN, None, None, None, {"a": ANN}, NOW)])
    result = call_at(timestamps.now(), api="responses", response_id=pending.response_id)
    Ledger(database, PRICER).book([Entry(VERSION, "settled", result)])
    with database.transaction():
        Ledger(database, PRICER).replace([judged])  # as a repricing would that had read it before
    assert CallStore(database).get(judged.id).user == "(forgotten)"
    settled = CallStore(database).get(pending.id)
    assert (settled.outcome, settled.response_id) == ("ok", None)
    assert CallStore(database).get(judges.id).tags == {"customer": "(forgotten)"}
    assert [(score.verdict, score.feedback) for score in ScoreStore(database).of_call(judged.id)] == [("fail", "")]

    NoticeStore(database).expire()
    assert len(NoticeStore(database).given_since("")) == 1
    database.execute("UPDATE _forgotten SET given_at = ?", [timestamps.now(-8 * 86400)])
    NoticeStore(database).expire()
    assert NoticeStore(database).given_since("") == []


def test_it_says_where_the_name_still_stands(launch):
    project = launch(serve=False)
    name = "张三_50%\\x"
    book(
        project.database,
        [call_at(NOW, user=name, session="s"), call_at(NOW, session="s"), call_at(NOW, user=name + "2")],
    )
    book(project.database, [call_at(NOW, user=BOB, key=name)], Transcript([Message("user", f"Ask {name}.")], ""))
    said = project.run("forget", "--user", name).stdout
    assert "Forgot 1 call," in said and "1 call with no user" in said and "backups" in said
    assert "1 row of calls.key" in said and "1 row of transcripts.transcript" in said and "calls.user" not in said


@pytest.mark.no_sql
def test_a_reader_that_keeps_old_pages_alive_makes_it_say_so(launch):
    project = launch({"database": "tallygate.db"}, FAST_CLOCK, serve=False)
    book(project.database, [call_at(NOW, user=ANN)])
    with closing(sqlite3.connect(project.location)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM calls").fetchall()
        assert "in the middle of reading" in project.run("forget", "--user", ANN, status=1).stdout
    assert "--rewrite" in project.run("forget", "--user", ANN, "--no-rewrite", status=1).stdout
    project.run("forget", "--user", ANN)
    assert files_with(project, ANN) == []


@pytest.mark.no_sql
def test_a_mistake_forgets_nothing(launch):
    project = launch(serve=False)
    calls = book(project.database, [call_at(NOW, user=ANN), call_at(NOW)])
    assert "Say what to forget" in project.mistake("forget")
    assert "names nobody" in project.mistake("forget", "--user", "")
    assert "nothing was forgotten" in project.mistake("forget", "--user", ANN, "--call", calls[0].id[:4])
    assert "No call has that name" in project.run("forget", "--user", ANN.upper()).stdout
    assert project.booked(calls[0].id) == calls[0]


def test_every_table_and_every_column_of_text_is_accounted_for():
    in_ledger = {
        name: {column for column, kind in table.columns.items() if kind in ("text", "json")}
        for name, table in schema.tables().items()
    }
    listed = {name: set(fates) for name, fates in COLUMNS.items()}
    assert listed == in_ledger, "make `forget` clear it if it can name a person, and list it in forgetting/inventory.py"
