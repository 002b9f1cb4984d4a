"""How much of the apps' traffic one evaluator checked, and what became of the rest. Each call is counted once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tallygate.accounting import timestamps
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard.address import Address
from tallygate.dashboard.pages import judged_answers
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.live.job_store import JobStore
from tallygate.evaluators.scores import reasons


def shares(visit: Visit, shown: Scope, traffic: Sequence[Record], totals: Sequence[Record], of: Record) -> list[Record]:
    """`traffic` is the rows of a cost report, and `totals` those of a quality report on the same calls."""
    address = visit.address
    if shown.cut_at:
        address = Address(address.path, (*address.but("since"), ("since", timestamps.from_datetime(shown.cut_at))))
    of_apps = address if "kind" in shown.selection.filters else address.with_filters(["kind=app"])

    parts = [_part("Checked", 0, None)]
    for total in totals:
        if total["evaluator"] != of["evaluator"]:
            continue
        if total["evaluator_version"] == of["evaluator_version"]:
            parts[:1] = _sampled(address, total)
        else:
            calls = total["n"] + total["forced"] + total["not_applicable"]
            link = judged_answers.link(address, total, None, picked=None)
            parts.append(_part(f"Left to its version {total['evaluator_version']}", calls, link))

    def unscored(only: str) -> str:
        return of_apps.to("/ui/calls", only=only, evaluator=of["evaluator"])

    waiting = JobStore(visit.database).waiting_for(of["evaluator"], shown.selection)
    parts.append(_part("Waiting for the judge", waiting, unscored("waiting")))
    for words, field, only in (("Failed", "failed_calls", "errors"), ("Refused", "rejected_calls", "refused")):
        calls = sum(row[field] for row in traffic)
        parts.append(_part(f"{words}, so there was no answer to check", calls, of_apps.to("/ui/calls", only=only)))
    rest = sum(row["calls"] for row in traffic) - sum(part["calls"] for part in parts)
    parts.append(_part("Not sampled", max(rest, 0), unscored("unchecked")))

    whole = sum(part["calls"] for part in parts)
    present = [parts[0], *(part for part in parts[1:] if part["calls"])]
    return [part | {"share": part["calls"] / whole} for part in present] if whole else []


def table(parts: Sequence[Record]) -> Table:
    columns = [
        Column("What became of them", lambda part: Cell(part["fate"], note=part["grounds"]), "prose"),
        Column("Calls", lambda part: Cell(f"{part['calls']:,}", part["link"])),
        Column("Share", lambda part: Cell(figures.share(part["share"]), bar=part["share"])),
    ]
    return Table("coverage", ("fate", "calls", "share"), parts, columns)


def _sampled(address: Address, total: Record) -> Iterator[Record]:
    yield _part("Checked", total["scored"], judged_answers.link(address, total, "scored"))
    by_reason = defaultdict(list)
    for ground in total["not_checked"]:
        by_reason[ground["reason"]].append(ground)
    for reason, grounds in by_reason.items():
        words = reasons.in_words(reason)
        link = judged_answers.link(address, total, None if reason else "unscored", reason=reason)
        has_own_words = any(ground["why"] != words for ground in grounds)
        calls = sum(ground["n"] for ground in grounds)
        yield _part(f"Sampled. {words}", calls, link, reasons.listed(grounds) if has_own_words else None)
    in_sample = total["scored"] + sum(ground["n"] for ground in total["not_checked"])
    forced = total["n"] + total["forced"] + total["not_applicable"] - in_sample
    yield _part("Forced by a header, and in no rate", forced, judged_answers.link(address, total, None, "header"))


def _part(fate: str, calls: int, link: str | None, grounds: str | None = None) -> Record:
    return {"fate": fate, "calls": calls, "link": link, "grounds": grounds}
