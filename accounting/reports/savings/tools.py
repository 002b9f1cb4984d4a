"""Tools that are defined on call after call, and that the model never uses."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.toolset_store import ToolsetStore
from tallygate.accounting.prices.cache_rules import cache_rules
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.reports.savings.caching import Billed
from tallygate.accounting.reports.savings.findings import Finding, Share, count_of, is_worth_a_change
from tallygate.accounting.reports.savings.reading import Seen
from tallygate.accounting.shape import PARTS

CALLS_SEARCHED_FOR_USES = 100_000
_FEWEST_CALLS = 10
_LEAST_SAVING = 0.02
_MOST_NAMED = 8
_TOOLS = PARTS.index("tools")


class ToolUse:
    """What tools were sent, and which were used. A use counts for every call whose system prompt opens the same way."""

    def __init__(self, database: Database, selection: Selection, examined: Sequence[Seen]) -> None:
        toolsets = {call.shape.toolset for call in examined if call.shape.toolset is not None}
        self._sizes = ToolsetStore(database).sizes_of(toolsets)
        self._used: dict[str | None, set[str]] = defaultdict(set)
        uses = {(call.stored.prompt_hash, call.stored.tool_names) for call in examined}
        if toolsets:
            uses |= _newest_uses(database, selection)
        for prompt_hash, names in uses:
            self._used[prompt_hash].update(msgspec.json.decode(names))

    def unused(self, feature: Sequence[Seen], billed: Mapping[Seen, Billed]) -> Finding | None:
        """`billed` is how each call will be billed once the advice about the cache has been taken."""
        used = set().union(*(self._used[opening] for opening in {call.stored.prompt_hash for call in feature}))
        times_sent: Counter[str] = Counter()
        toolsets = Counter(call.shape.toolset for call in feature if call.shape.toolset in self._sizes)
        for toolset, calls in toolsets.items():
            times_sent.update(dict.fromkeys(self._sizes[toolset], calls))
        idle = {name for name, calls in times_sent.items() if calls >= _FEWEST_CALLS} - used
        idle_bytes = {
            toolset: sum(size for name, size in self._sizes[toolset].items() if name in idle) for toolset in toolsets
        }
        senders = [call for call in feature if idle_bytes.get(call.shape.toolset)]
        shares = [_without(call, idle_bytes[call.shape.toolset], billed[call]) for call in senders]
        if not shares or not is_worth_a_change(shares, feature, _LEAST_SAVING):
            return None
        names = sorted(idle)
        listed = ", ".join(names[:_MOST_NAMED])
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED} more"
        evidence = (
            f"{len(idle)} of {plural(len(times_sent), 'tool')}, about {shares[-1].tokens:,.0f} tokens, "
            f"went with {plural(count_of(senders), 'call')} and never got called: {listed}."
        )
        return Finding("unused_tools", shares, evidence, f"Send these only when they can be needed: {listed}.")


def _newest_uses(database: Database, selection: Selection) -> set[tuple[str | None, str]]:
    """From all calls, as a rare use may be in one that was not examined."""
    since = CallSearch(database).reach(selection, CALLS_SEARCHED_FOR_USES) or selection.since
    where, params = replace(selection, since=since).where(database)
    sql = f"SELECT DISTINCT prompt_hash, CAST(tool_names AS TEXT) FROM calls WHERE tool_calls > 0 AND {where}"
    return set(database.query(sql, params))


def _without(call: Seen, idle_bytes: int, billed: Billed) -> Share:
    per_byte = call.shape.tokens_per_byte(call.prompt)
    idle = idle_bytes * per_byte
    if call.rates is None:
        return Share(call, idle, None)
    # Tools come first in a prompt, so they are the first to be read from the cache, or else written to it.
    tools = call.shape.sizes[_TOOLS] * per_byte
    tools_read = min(tools, billed.read)
    tools_written = min(tools - tools_read, billed.written)
    after = Billed(billed.read - tools_read * idle / tools, billed.written - tools_written * idle / tools)
    if sum(after) < cache_rules(call.model).fewest_tokens:
        after = Billed(0, 0)
    saved = call.rates.of_prompt(call.prompt, *billed) - call.rates.of_prompt(call.prompt - idle, *after)
    return Share(call, idle, saved)
