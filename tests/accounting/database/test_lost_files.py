"""The ledger and the journal are deleted, replaced or damaged under a running proxy."""

import resource
import shutil
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.process import FAST_CLOCK, eventually

pytestmark = pytest.mark.no_sql
SQLITE = {"database": "books/books.db", "journal_dir": "journal"}


def health(proxy):
    return proxy.http.get("/healthz").json()


def send(proxy, count=5, **options):
    replies = [proxy.chat(**options) for _ in range(count)]
    assert {reply.status_code for reply in replies} == {200}
    return {reply.headers["x-tallygate-call-id"] for reply in replies}


def ids_in(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {call_id for (call_id,) in ledger.execute("SELECT id FROM calls")}


def send_and_see_booked(proxy, **options):
    ids = send(proxy, **options)
    eventually(lambda: ids <= ids_in(proxy.location))
    return ids


def back_up(proxy):
    backup = proxy.folder / "backup.db"
    with closing(sqlite3.connect(proxy.location)) as ledger, closing(sqlite3.connect(backup)) as copy:
        ledger.backup(copy)
    return backup


@pytest.mark.parametrize("workers", [1, 2])
def test_calls_go_to_a_backup_that_is_moved_into_place(launch, workers):
    proxy = launch(SQLITE | {"listen": {"port": 0, "workers": workers}})
    anew = {"headers": {"Connection": "close"}}
    backed_up = send_and_see_booked(proxy, **anew)
    backup = back_up(proxy)
    send_and_see_booked(proxy, **anew)
    backup.rename(proxy.location)
    later = send(proxy, 20, **anew)
    eventually(lambda: health(proxy)["incidents"] == {"ledger_replaced": 1})
    proxy.stop()
    assert ids_in(proxy.location) == backed_up | later
    assert proxy.process.returncode == 0 and "is another file now" in proxy.log


@pytest.mark.parametrize("what", ["books/books.db", "books"])
def test_a_deleted_ledger_is_made_again_and_keys_and_caps_still_hold(launch, what):
    proxy = launch(SQLITE | {"caps": [{"amount": 100, "period": "total"}]}, FAST_CLOCK, serve="later")
    with_key = {"Authorization": "Bearer " + proxy.run("keys", "create", "app").stdout.strip()}
    send_and_see_booked(proxy.start(), headers=with_key)
    gone = proxy.folder / what
    shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    later = send(proxy, headers=with_key)
    eventually(lambda: health(proxy)["incidents"] == {"ledger_deleted": 1, "ledger_replaced": 1})
    eventually(lambda: ids_in(proxy.location) == later)
    assert proxy.database.query("SELECT COUNT(*) FROM _cap_spend") == [(1,)]
    # An unknown key makes the proxy look at the ledger's keys.
    assert proxy.chat(headers={"Authorization": with_key["Authorization"] + "x"}).status_code == 401
    assert proxy.chat().status_code == 401 and send(proxy, 1, headers=with_key)


def test_a_ledger_that_is_moved_away_is_whole_and_a_crash_then_loses_nothing(launch):
    proxy = launch(SQLITE)
    earlier = send_and_see_booked(proxy)
    shutil.move(proxy.location, proxy.folder / "old.db")
    later = send(proxy)
    eventually(lambda: health(proxy)["status"] == "degraded")
    assert "was deleted or moved away" in proxy.log
    proxy.stop(signal.SIGKILL)
    proxy.start()
    eventually(lambda: ids_in(proxy.location) >= later)  # the journal may still have had the earlier ones too
    assert ids_in(proxy.folder / "old.db") == earlier


def test_a_deleted_write_ahead_log_loses_nothing(launch):
    proxy = launch(SQLITE)
    earlier = send_and_see_booked(proxy)
    log = proxy.folder / "books/books.db-wal"
    log.unlink()
    later = send(proxy)
    eventually(lambda: log.exists() and log.stat().st_size)
    proxy.stop(signal.SIGKILL)
    proxy.start()
    eventually(lambda: ids_in(proxy.location) == earlier | later)


def test_a_damaged_ledger_is_called_so_and_a_sound_one_gets_the_calls(launch):
    proxy = launch(SQLITE)
    backup = back_up(proxy)
    ruined = proxy.folder / "ruined.db"
    ruined.write_bytes(backup.read_bytes()[:200] + b"\xff" * 100_000)
    assert "is damaged" in proxy.mistake("report", "--db", ruined)
    ruined.rename(proxy.location)
    ids = send(proxy)
    eventually(lambda: health(proxy)["database"] == "damaged")
    assert "is damaged" in proxy.log
    backup.rename(proxy.location)
    eventually(lambda: health(proxy)["status"] == "ok")
    assert ids_in(proxy.location) == ids


def test_a_deleted_journal_comes_back_with_the_calls_that_only_it_had(launch):
    proxy = launch(SQLITE)
    with proxy.database.transaction():
        ids = send(proxy)
        shutil.rmtree(proxy.folder / "journal")
        ids |= send(proxy)
        eventually(lambda: health(proxy)["incidents"].get("journal_restored"))
        proxy.stop(signal.SIGKILL)
    assert "no call was lost" in proxy.log
    proxy.start()
    assert {call.id for call in proxy.calls(10, outcome="ok")} == ids


def test_records_that_cannot_be_read_are_counted_and_an_emptied_file_is_followed(launch):
    proxy = launch(SQLITE)

    def growing_segment():
        send_and_see_booked(proxy)
        return max((proxy.folder / "journal").glob("*.jsonl"), default=None)

    segment = eventually(growing_segment)
    with segment.open("ab") as file:
        file.write(b'\xff\xfe\n{"version": 2, "event": "ended"}\n')
    eventually(lambda: proxy.metric("tallygate_journal_unreadable_total") == 2)
    assert health(proxy)["records_unreadable"] == 2 and "2 records in" in proxy.log
    eventually(growing_segment).write_bytes(b"")
    eventually(lambda: health(proxy)["incidents"] == {"journal_emptied": 1})
    send_and_see_booked(proxy)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux to limit another process's files")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_shutdown_that_drops_calls_exits_with_1(launch, workers):
    proxy = launch(SQLITE | {"listen": {"port": 0, "workers": workers}})
    send_and_see_booked(proxy)
    parent = psutil.Process(proxy.process.pid)
    for process in parent.children() or [parent]:
        process.rlimit(resource.RLIMIT_FSIZE, (1500, resource.RLIM_INFINITY))
    send(proxy)
    proxy.stop()
    assert proxy.process.returncode == 1 and "calls are missing from the books" in proxy.log
