"""A month of five million calls, for the benchmarks of reports and pages."""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.processes import Servers
from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, Usage, new_id
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.shape import pack
from tallygate.config import Config
from tallygate.proxy.annotations import NO_ANNOTATIONS
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.exchange import Body
from tallygate.proxy.shapes.choosing import Chooser
from tallygate.proxy.shapes.examining import examine
from tallygate.service.prices import Prices
from tests.support.wasteful_apps import chat, prose, tool, user

CALLS = int(os.environ.get("BENCH_CALLS", 5_000_000))
MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-4.1", "gpt-5", "gpt-5-mini", "o3")
PRICER = Prices.of(Config()).pricer
_RULES, _TOOLS, _CHAT = prose("rules", 2000), [tool("search"), tool("refund")], Chat()


def traffic(count: int, days: float = 30) -> Iterator[list[Entry]]:
    """Batches of calls up to now: 6 models, 20 sets of tags and 1,000 users, evenly mixed."""
    dice, end = random.Random(1), time.time_ns() // 1000
    step = int(days * 86400e6 / count)
    tag_sets = [{"team": f"team-{n % 10}", "env": ("prod", "staging")[n // 10]} for n in range(20)]
    for first in range(0, count, 5000):
        batch = []
        for number in range(first, min(first + 5000, count)):
            micros = end - (count - number) * step + dice.randrange(step)
            moment, model, ttft = timestamps.from_micros(micros), dice.choice(MODELS), dice.lognormvariate(6, 0.5)
            call = Call(new_id(micros), moment, "app", "chat", "POST /chat/completions", "main", "openai", model, model)
            call.outcome, call.status, call.completed_at, call.ttft_ms, call.duration_ms = (
                "ok",
                200,
                moment,
                ttft,
                ttft * 4,
            )
            call.user, call.tags = f"user-{dice.randrange(1000)}", dice.choice(tag_sets)
            call.set_usage(Usage(dice.randrange(1100, 4000), dice.randrange(600), dice.choice((0, 1024))), "reported")
            call.native_usage = {"prompt_tokens": call.prompt_tokens, "completion_tokens": call.completion_tokens}
            PRICER.price(call)
            batch.append(Entry(VERSION, "ended", call))
        yield batch


def big_ledger(servers: Servers) -> Path:
    """A project with a full ledger. Filling takes minutes, so BENCH_LEDGER may name a file that keeps it."""
    kept = os.environ.get("BENCH_LEDGER")
    file = Path(kept).absolute() if kept else servers.folder() / "big.db"
    if not file.exists():
        ledger = Ledger(open_database(str(file)), PRICER)
        chooser, dice = Chooser(), random.Random(1)
        for batch in traffic(CALLS):
            _examine(batch, chooser)
            _join_into_tasks(batch, dice)
            ledger.book(batch)
        ledger.database.close()
    return servers.folder({"database": str(file)})


def _examine(batch: list[Entry], chooser: Chooser) -> None:
    """Every prompt opens with the time and has two tools, and one answer in fifty is cut off."""
    for number, entry in enumerate(batch):
        call = entry.call
        call.finish_reason = "stop" if number % 50 else "length"
        _, body = chat(f"It is {call.started_at}.\n{_RULES}", user(call.id), tools=_TOOLS)
        request = SimpleNamespace(dialect=_CHAT, body=Body(call.id.encode(), body), annotations=NO_ANNOTATIONS)
        attempt: Any = SimpleNamespace(request=request, started_at=call.started_at)
        if weight := chooser.weight_of(attempt):
            attempt.prompt = _CHAT.read_prompt(body)
            shape, entry.toolset = examine(attempt, call, weight)
            call.prompt_shape = pack(shape)


def _join_into_tasks(batch: list[Entry], dice: random.Random) -> None:
    """About half of the calls end up in a task of 2 to 18."""
    place = 0
    while place < len(batch):
        size = dice.randrange(2, 19) if dice.random() < 0.09 else 1
        for entry in batch[place + 1 : place + size]:
            entry.call.task = batch[place].call.id
        place += size
