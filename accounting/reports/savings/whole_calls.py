"""Calls that need not have been made, and output that nobody could use."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from tallygate.accounting.call import ABANDONED, CUT_OFF
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.reports.savings.features import by_feature
from tallygate.accounting.reports.savings.findings import Finding, Share, count_of
from tallygate.accounting.reports.savings.reading import Seen

_DUPLICATE_SECONDS = 3600
# An app that allows so few tokens wants only a label, and means the answer to be cut.
_LONGEST_LABEL_TOKENS = 16


def loops(calls: Sequence[Seen]) -> Iterator[Finding]:
    for feature in by_feature(calls):
        tasks = Counter(call.stored.task for call in feature if call.stored.task)
        tools = Counter(name for call in feature for name in msgspec.json.decode(call.stored.tool_names))
        evidence = f"{plural(count_of(feature), 'call')} went on after a task had begun to repeat itself"
        evidence += f", mostly to call {tools.most_common(1)[0][0]}." if tools else "."
        if tasks:
            evidence += f" The longest loop is in task {tasks.most_common(1)[0][0]}."
        advice = "Stop the agent when a tool gives the same result again, and set a cap with `per: task`."
        shares = [Share(call, call.prompt + call.output, call.cost) for call in feature]
        yield Finding("loop", shares, evidence, advice)


def wasted_output(calls: Sequence[Seen]) -> Iterator[Finding]:
    wasteful = [call for call in calls if _output_is_wasted(call)]
    for feature in by_feature([call for call in wasteful if call.stored.outcome in ABANDONED]):
        yield Finding(
            "wasted_output",
            list(map(_output_of, feature)),
            f"The client hung up or time ran out during {plural(count_of(feature), 'answer')}.",
            "Give the client a longer timeout, or ask for shorter answers.",
        )
    for feature in by_feature([call for call in wasteful if call.stored.outcome not in ABANDONED]):
        longest = max(call.output for call in feature)
        yield Finding(
            "wasted_output",
            list(map(_output_of, feature)),
            f"The limit on output cut off {plural(count_of(feature), 'answer')}, at up to {longest:,} tokens.",
            "Ask for shorter answers or less reasoning, or raise the limit so that the answer can be used.",
        )


def find_duplicates(calls: Sequence[Seen]) -> list[Seen]:
    """Those that the same key had had a whole answer to within the hour. Asking again after a failure is no waste."""
    first_answered: dict[tuple[object, ...], Seen] = {}
    found = []
    for call in calls:
        if call.shape.request is None or call.stored.outcome != "ok":
            continue
        identity = (call.stored.upstream, call.model, call.stored.key, call.shape.request)
        first = first_answered.get(identity)
        if first is None or call.started > first.started + _DUPLICATE_SECONDS:
            first_answered[identity] = call
        elif not call.is_loop:
            found.append(call)
    return found


def duplicates(calls: Sequence[Seen]) -> Iterator[Finding]:
    for feature in by_feature(calls):
        requests = len({call.shape.request for call in feature})
        yield Finding(
            "duplicate_request",
            list(map(_all_but_wasted_output, feature)),
            f"{plural(count_of(feature), 'call')} repeated a request of the same hour byte for byte "
            f"({plural(requests, 'distinct request')} seen).",
            "Unless a different answer is wanted each time, keep the first in the app or set `cache` in the config.",
        )


def _output_is_wasted(call: Seen) -> bool:
    if call.is_loop:
        return False
    if call.stored.finish_reason in CUT_OFF:
        return call.output > _LONGEST_LABEL_TOKENS
    # A client that leaves after the finish reason has had its answer.
    return call.stored.outcome in ABANDONED and call.stored.finish_reason is None and call.output > 0


def _output_of(call: Seen) -> Share:
    return Share(call, call.output, call.rates.output * call.output if call.rates else None)


def _all_but_wasted_output(call: Seen) -> Share:
    if not _output_is_wasted(call):
        return Share(call, call.prompt + call.output, call.cost)
    return Share(call, call.prompt, None if call.cost is None else call.cost - (_output_of(call).picos or 0))
