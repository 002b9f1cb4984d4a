import json
import multiprocessing
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.call import Call, new_id
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import VERSION, Entry, Journal
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.bookkeeper import Bookkeeper
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.config import Config
from tallygate.service.prices import Prices

PRICER = Prices.of(Config()).pricer
MOMENT = "2026-06-01T00:00:00.000000Z"


def ended(name, **fields):
    call = Call(name, MOMENT, **{"outcome": "ok", "cost": "1", "currency": "USD", "user": "用户"} | fields)
    return Entry(VERSION, "ended", call)


def began(name):
    return Entry(VERSION, "began", Call(name, MOMENT))


def left_behind(folder, write, ledger_id="ours"):
    journal = Journal(folder / "journal", ledger_id)
    write(journal)
    journal.close()
    return next((folder / "journal").glob("*.jsonl"))


def recover(folder):
    with closing(open_database(str(folder / "books.db"))) as database:
        keeper = Bookkeeper(Journal(folder / "journal", "ours"), Ledger(database, PRICER))
        at_once = threading.Event()
        at_once.set()
        keeper.run(at_once)
        keeper.close()
        return {call.id: call.outcome for call in CallStore(database).newest(Selection(), None)}


@pytest.mark.slow
@settings(max_examples=40)
@given(st.permutations("aabbccdd"), st.floats(0, 1))
def test_a_journal_cut_anywhere_gives_its_whole_lines_however_often_it_is_replayed(tmp_path_factory, order, share):
    def write(journal):
        for at, name in enumerate(order):
            journal.append(ended(name) if name in order[:at] else began(name))

    folder = tmp_path_factory.mktemp("cut")
    segment = left_behind(folder, write)
    kept = segment.read_bytes()[: round(segment.stat().st_size * share)]
    written = order[: kept.count(b"\n")]
    expected = {name: "ok" if written.count(name) == 2 else "interrupted" for name in written}
    for _ in range(2):
        segment.write_bytes(kept)
        segment.with_name(segment.name.split(".")[0] + ".lock").touch()
        assert recover(folder) == expected
        assert list(segment.parent.iterdir()) == []


def test_a_row_that_the_database_refuses_is_set_aside(tmp_path):
    calls = [ended("a"), ended("b", prompt_tokens=2**63), ended("c")]
    left_behind(tmp_path, lambda journal: [journal.append(call) for call in calls])
    assert recover(tmp_path) == {"a": "ok", "c": "ok"}
    assert json.loads((tmp_path / "journal" / "refused.jsonl").read_text())["call"]["id"] == "b"


def test_what_a_newer_version_wrote_is_left_alone(tmp_path):
    segment = left_behind(tmp_path, lambda journal: journal.append(ended("a")))
    segment.write_text('{"version": 99, "shape": "unknown"}\n')
    assert recover(tmp_path) == {} and segment.exists()
    with closing(open_database(str(tmp_path / "books.db"))) as database:
        database.execute("INSERT INTO _migrations VALUES ('from the future', '')")
    with pytest.raises(UserError, match="newer Tallygate"):
        open_database(str(tmp_path / "books.db"))


def test_another_ledgers_journal_is_left_alone_until_its_lock_is_emptied(tmp_path, caplog):
    segment = left_behind(tmp_path, lambda journal: journal.append(ended("a")), "theirs")
    assert recover(tmp_path) == {} and "another ledger" in caplog.text
    next(segment.parent.glob("*.lock")).write_text("")
    assert recover(tmp_path) == {"a": "ok"}


def test_forked_workers_make_different_ids_in_the_same_microsecond():
    with multiprocessing.get_context("fork").Pool(1) as worker:
        assert worker.apply(new_id, [1]) != new_id(1)
