"""Calls that share a write leave the journal as their own writes would, and none goes on before its entry is there."""

import asyncio

from tallygate.accounting.call import Call
from tallygate.accounting.journal.writer import VERSION, Entry, Journal
from tallygate.proxy.journal_turn import JournalTurn

ENTRIES = [Entry(VERSION, ("began", "ended")[number % 2], Call(f"call-{number}", "")) for number in range(6)]


def contents(journal):
    return journal.current_segment().read_bytes()


def test_a_shared_write_equals_single_ones_and_comes_before_any_call_goes_on(tmp_path):
    singly, together = Journal(tmp_path / "singly"), Journal(tmp_path / "together")
    for entry in ENTRIES:
        singly.append(entry)
    turn = JournalTurn(together)

    async def call(entry):
        turn.add(entry)
        await turn.written()
        return contents(together)

    async def all_at_once():
        return await asyncio.gather(*map(call, ENTRIES))

    first, *others = asyncio.run(all_at_once())
    assert first == contents(singly).splitlines(keepends=True)[0]
    assert others == [contents(singly)] * (len(ENTRIES) - 1)


def test_a_call_that_is_cancelled_as_it_waits_is_still_written(tmp_path):
    journal = Journal(tmp_path)
    turn = JournalTurn(journal)

    async def call():
        turn.add(ENTRIES[0])
        await turn.written()
        turn.add(ENTRIES[1])
        asyncio.current_task().cancel()
        await turn.written()

    async def cancelled():
        return await asyncio.gather(call(), return_exceptions=True)

    [ending] = asyncio.run(cancelled())
    assert isinstance(ending, asyncio.CancelledError) and b"call-1" in contents(journal)
