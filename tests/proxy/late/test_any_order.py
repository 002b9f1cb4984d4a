"""Properties of the readers of batches, and of a ledger that hears of a batch from several processes."""

import json
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.call import Call
from tallygate.accounting.database.migrations import migrate
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.late_news import BatchEnded, FileRead, Submitted
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.storable import to_json
from tallygate.proxy.dialects.anthropic_batches import AnthropicBatches
from tallygate.proxy.dialects.openai_batches import OpenAIBatches
from tallygate.proxy.late.lines import LineSplitter
from tallygate.proxy.late.results import Source, entry_of, read_line
from tests.support.batches import GPT, LINE_COST, openai_requests, openai_result
from tests.support.books import PRICER
from tests.support.readers import KEYS, WORDS

SOURCE = Source("main", "openai", (), str)
LINES = [OpenAIBatches().read_result(openai_result(request)) for request in openai_requests("a", "b", "c")]
SCALARS = st.none() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=3)
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(st.sampled_from(KEYS), v, max_size=4)
)


def news(piece):
    return Entry(VERSION, "seen", SOURCE.blank_call(), news=(piece,))


def happenings():
    submitter = Call("1", "2026-06-01T00:00:00.000000Z", endpoint="POST /batches", outcome="pending", user="ann")
    submitter.upstream, submitter.provider, submitter.response_id = "main", "openai", "b"
    downloaded = [entry_of(line, SOURCE, "f", None) for line in LINES]
    return {
        "submitted": [Entry(VERSION, "ended", submitter, news=(Submitted("b"),))],
        "looked at": [news(BatchEnded("b", "completed", 3, "f"))],
        "downloaded": [*downloaded, news(FileRead("f"))],
        "partly downloaded": downloaded[:1],
        "imported": [entry_of(line, SOURCE, "i", None, is_imported=True) for line in LINES[1:]],
        "imported with its id": [entry_of(line, SOURCE, "i", "b", is_imported=True) for line in LINES[::2]],
    }


@st.composite
def histories(draw):
    more = draw(st.lists(st.sampled_from(list(happenings())), max_size=5))
    return draw(st.permutations(["submitted", "looked at", "downloaded", *more]))


@pytest.mark.slow
@settings(max_examples=40)
@given(histories())
def test_the_books_are_the_same_in_any_order_of_news(history):
    with closing(SQLite(Path(":memory:"))) as database:
        migrate(database)
        for name in history:
            Ledger(database, PRICER).book(happenings()[name])
        submitter, *lines = reversed(list(CallStore(database).newest(Selection(), None)))
        assert (submitter.outcome, submitter.cost) == ("ok", "0")
        assert [(line.batch_id, line.user, Decimal(line.cost)) for line in lines] == [("b", "ann", LINE_COST[GPT])] * 3
        by = ["user", "day"]
        assert rollups.sums(database, Selection(), by) == rollups.sums(database, Selection(), by, from_calls=True)
        assert database.query("SELECT * FROM _polls") == []


@given(st.lists(st.binary(max_size=6).filter(lambda line: b"\n" not in line)), st.sets(st.integers(1, 40)))
def test_lines_are_the_same_at_any_split(lines, cuts):
    data, splitter, cuts = b"\n".join(lines) + b"\n", LineSplitter(6), sorted(cuts)
    found = [line for a, b in zip([0, *cuts], [*cuts, None], strict=True) for line in splitter.feed(data[a:b])]
    assert found == [line for line in lines if line.strip()]


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=6), VALUES)
def test_any_json_in_a_line_gives_a_call_that_can_be_stored(body, other):
    openai = {"custom_id": other, "id": other, "error": other, "response": {"body": body, "status_code": other}}
    anthropic = {"custom_id": other, "result": {"type": "succeeded", "message": body, "error": other}}
    for api, line in ((OpenAIBatches(), openai), (AnthropicBatches(), anthropic)):
        entry = entry_of(read_line(api, json.dumps(line).encode()), SOURCE, "f", None)
        PRICER.price(entry.call)
        assert Decimal(json.loads(to_json(entry))["call"].get("cost", 0)) >= 0
        api.read_end("b", body)
        api.read_request({"body": body, "params": body, "url": other, "custom_id": other})
