"""What each task came to, and its steps."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from tallygate.accounting.call import LOOP, Call
from tallygate.accounting.cost_sums import summed_by_currency
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.task_search import TaskSearch
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps, figures
from tallygate.accounting.tasks.names import is_named

FIELDS = (
    *("task", "started_at", "calls", "tool_calls", "tools", "models"),
    *("prompt_tokens", "completion_tokens", "total_tokens", "cache_read_tokens"),
    *("cost", "currency", "costs", "estimated_calls", "unpriced_calls", "incomplete_calls"),
    *("duration_ms", "outcome", "error_code", "looped", "loop_calls", "user", "session", "key", "tags"),
)
_OF_THE_CALL = (
    *("id", "started_at", "model", "attempt", "outcome", "error_code", "finish_reason", "tool_names"),
    *(
        "prompt_tokens",
        "cache_read_tokens",
        "completion_tokens",
        "usage_source",
        "cost",
        "currency",
        "duration_ms",
        "flags",
    ),
)
STEP_FIELDS = ("step", *_OF_THE_CALL, "prompt_growth", "status")
_TASKS_AT_ONCE = 100
# A call's id begins with its time to the microsecond, so this much names one.
_SHORT_ID_LENGTH = 16


def task_records(database: Database, tasks: Sequence[str], tags: Mapping[str, str] | None = None) -> Iterator[Record]:
    for start in range(0, len(tasks), _TASKS_AT_ONCE):
        for task, calls in TaskSearch(database, tags).calls_of(tasks[start : start + _TASKS_AT_ONCE]).items():
            if calls:  # or they have joined another task just now
                yield _record(task, calls)


def task_with_steps(database: Database, text: str, tags: Mapping[str, str] | None = None) -> Record:
    search = TaskSearch(database, tags)
    tasks = search.meant_by(text)
    if len(tasks) > 1:
        raise UserError(f"{text} could be any of several tasks, such as {' and '.join(tasks[:2])}; give more of its id")
    calls = search.calls_of(tasks)[tasks[0]] if tasks else []
    if not calls:
        archive_gaps.refuse_if_archived(database, text)
        raise UserError(f"there is no task {text}; give an id from `tallygate tasks`, a session, or a call's id")
    return _record(tasks[0], calls) | {"steps": list(_steps(calls))}


def short_id(task: str) -> str:
    return task if is_named(task) else task[:_SHORT_ID_LENGTH]


def cost_in_words(task: Record) -> str:
    if len(task["costs"]) < 2:
        return figures.cost_of(task)
    return " + ".join(figures.cost_of(task | {"cost": cost, "currency": name}) for name, cost in task["costs"].items())


def tools_in_words(task: Record) -> str:
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in task["tools"].items())


def ending_in_words(step: Record) -> str:
    """What came of a step: the tools that it asked for, an answer, or its failure."""
    if step["outcome"] != "ok":
        return str(step["error_code"] or step["outcome"])
    return ", ".join(step["tool_names"]) or "answered"


def _record(task: str, calls: Sequence[Call]) -> Record:
    first, last = calls[0], calls[-1]
    loop_calls = sum(LOOP in call.flags for call in calls)
    record: Record = {
        "task": task,
        "started_at": first.started_at,
        "calls": len(calls),
        "tool_calls": sum(call.tool_calls for call in calls),
        "tools": dict(Counter(name for call in calls for name in call.tool_names).most_common()),
        "models": list(dict.fromkeys(call.model for call in calls if call.model)),
    }
    for name in ("prompt_tokens", "completion_tokens", "total_tokens", "cache_read_tokens"):
        known = [getattr(call, name) for call in calls if getattr(call, name) is not None]
        record[name] = sum(known) if known else None
    return (
        record
        | _cost(calls)
        | {
            "duration_ms": _duration_ms(calls),
            "outcome": last.outcome,
            "error_code": last.error_code,
            "looped": loop_calls > 0,
            "loop_calls": loop_calls,
            "user": first.user,
            "session": first.session,
            "key": first.key,
            "tags": first.tags,
        }
    )


def _cost(calls: Sequence[Call]) -> Record:
    return {
        **summed_by_currency((call.cost, call.currency) for call in calls),
        "estimated_calls": sum(call.usage_source == "estimated" for call in calls),
        "unpriced_calls": sum(call.cost is None for call in calls),
        "incomplete_calls": sum("price_incomplete" in call.flags for call in calls),
    }


def _duration_ms(calls: Sequence[Call]) -> float | None:
    """From the first start to the last end, with the time that the tools and the user took."""
    if all(call.completed_at is None for call in calls):
        return None
    end = max(call.completed_at or call.started_at for call in calls)
    return (datetime.fromisoformat(end) - datetime.fromisoformat(calls[0].started_at)) / timedelta(milliseconds=1)


def _steps(calls: Sequence[Call]) -> Iterator[Record]:
    previous_prompt = None
    for number, call in enumerate(calls, 1):
        growth = None
        if call.prompt_tokens is not None and call.api not in ("embeddings", "other"):
            growth = None if previous_prompt is None else call.prompt_tokens - previous_prompt
            previous_prompt = call.prompt_tokens
        of_the_call = {name: getattr(call, name) for name in _OF_THE_CALL}
        yield {"step": number, **of_the_call, "prompt_growth": growth, "status": call.status}
