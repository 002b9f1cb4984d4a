"""Evaluation runs: the list, one run's gate, and two side by side."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard.pages.run_cases import ALL, Case, Sheet, Try, question_of, sheet, worst_first
from tallygate.dashboard.tables import Cell, Column, Table, badge, rate_cell
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.runs import wording
from tallygate.evaluators.runs.case_order import natural
from tallygate.evaluators.runs.comparison import changes_by_case, compare_runs
from tallygate.evaluators.runs.gate import by_case
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.scores.statistics import as_fields, wilson

_MOST_RUNS = 200
_ID_SHOWN = 8
_NAME_SHOWN = 30
# The marks that a case can have in one run and in two, each in the order in which cases are shown.
_VERDICTS = ("fail", "unscored", "blocked", "pass")
_CHANGED = ("regressed", "improved")
_CHANGES = (*_CHANGED, "unchanged", "left_out")
_SIDES = ("baseline", "candidate")
# What a comparison shows of each side of a case.
_SIDE_FIELDS = ("verdict", "answer", "why")
_RUN_FIELDS = (
    "run_id",
    "started_at",
    "dataset",
    "dataset_version",
    "dataset_size",
    "model",
    "target",
    "judge",
    "status",
    "threshold",
    "passed",
    "failed",
    "unscored",
    "pass_rate",
    "ci_low",
    "ci_high",
    "costs",
    "unpriced_calls",
    "incomplete_calls",
)
_CASE_FIELDS = ("case", "repeat", "verdict", "why", "answer", "cost", "currency", "latency_ms", "call_id", "question")


def listing(visit: Visit) -> Page:
    def name(run: Record) -> Cell:
        return Cell(_author(run), visit.address.to(f"/ui/runs/{run['run_id']}"), visit.clock(run["started_at"]))

    def cost(run: Record) -> Cell:
        text = wording.cost_of(run) if "costs" in run else figures.UNKNOWN
        if not run["incomplete_calls"]:
            return Cell(text, _calls_link(visit, run["run_id"]) if run.get("costs") else None)
        return Cell(f"{text} *", _calls_link(visit, run["run_id"], only="incomplete"), "priced in part")

    columns = [
        Column("Answers by", name, "name"),
        Column("Dataset", lambda run: run["dataset"], "name"),
        Column("Gate", lambda run: badge(run["status"]), "word"),
        Column("Pass rate (95%)", rate_cell),
        Column("Cases", _cases_counted, is_minor=True),
        Column("Cost", cost, is_minor=True),
        Column("Run", lambda run: run["run_id"], is_minor=True),
    ]
    # One more than is shown, to learn whether there are older ones.
    newest = _store(visit).newest(None if visit.is_export else _MOST_RUNS + 1)
    has_older = not visit.is_export and len(newest) > _MOST_RUNS
    shown = newest[:_MOST_RUNS] if has_older else newest
    incomplete = CallSearch(visit.database).incomplete_by_run([run.id for run in shown])
    runs = [run.summary | {"incomplete_calls": incomplete.get(run.id, 0)} for run in shown]
    values = {"runs": Table("runs", _RUN_FIELDS, runs, columns), "has_older": has_older}
    return Page("runs.html", values | _picker(visit, shown))


def one(visit: Visit, run_id: str) -> Page:
    store = _store(visit)
    run = _run(store, run_id)
    attempts = store.attempts(run.id)
    cases = [Case.of(case, worst_first(tries)[0].verdict, tries) for case, tries in by_case(attempts).items()]
    cases.sort(key=lambda case: _VERDICTS.index(case.mark))
    groups = {ALL: _VERDICTS} | {verdict: [verdict] for verdict in _VERDICTS}
    # Only the file needs the records.
    records = [_case_record(each) for each in worst_first(attempts)] if visit.is_export else []
    values = {
        "run": run.summary,
        "author": _author,
        "facts": wording.run_facts(run.report) if run.report else [],
        "is_pruned": any(attempt.erased_by == "prune" for attempt in attempts),
        "incomplete_calls": CallSearch(visit.database).incomplete_by_run([run.id]).get(run.id, 0),
        "incomplete_link": _calls_link(visit, run.id, only="incomplete"),
        "calls_link": _calls_link(visit, run.id),
        "cases": Table("cases", _CASE_FIELDS, records),
        "sheet": _sheet(visit, cases, groups, ALL),
        **_picker(visit, store.newest(_MOST_RUNS), run),
    }
    return Page("run.html", values)


def side_by_side(visit: Visit) -> Page:
    store = _store(visit)
    baseline_id = visit.address.get("baseline")
    candidate_id = visit.address.get("candidate")
    if not baseline_id or not candidate_id:
        raise UserError("choose a baseline and a candidate on the Runs page")
    baseline = _run(store, baseline_id)
    candidate = _run(store, candidate_id)
    # Unlike runs are compared on the cases that they share, under a warning.
    compared = compare_runs(store, baseline, candidate, force=True)
    cases = _paired(store.attempts(baseline.id), store.attempts(candidate.id))
    groups = {"changed": _CHANGED} | {change: [change] for change in _CHANGES}
    facts = wording.comparison_facts(compared | {"baseline": "the baseline"})
    values = {
        "sides": {"Baseline": baseline.summary, "Candidate": candidate.summary},
        "rates": {side.title(): _rate(compared, side) for side in _SIDES},
        "author": _author,
        "compared": compared,
        "incomplete": CallSearch(visit.database).incomplete_by_run([baseline.id, candidate.id]),
        "facts": [(label, text) for label, text in facts if label not in ("warning", *_CHANGED)],
        "changes": _changes(cases if visit.is_export else []),
        "sheet": _sheet(visit, cases, groups, "changed"),
        **_picker(visit, store.newest(_MOST_RUNS), candidate, baseline),
    }
    return Page("compare.html", values)


def _store(visit: Visit) -> RunStore:
    if visit.viewer.tags:
        raise NotFound("runs belong to no team, and this key may see only its own team's calls")
    return RunStore(visit.database)


def _sheet(visit: Visit, cases: Sequence[Case], groups: Mapping[str, Sequence[str]], default: str) -> Sheet:
    found = sheet(visit.address, cases, groups, default)
    if found.is_whole and not found.cases:
        raise NotFound("there is no such case here")
    return found


def _picker(visit: Visit, newest: Sequence[Run], candidate: Run | None = None, baseline: Run | None = None) -> Record:
    """The runs that can be compared. The baseline on offer is the one before the candidate, on the same cases."""
    offered = {run.id: run for run in (*newest, candidate, baseline) if run and run.has_rate}
    rated = list(offered.values())
    candidate = candidate or next(iter(rated), None)
    if len(rated) < len(_SIDES) or candidate is None or not candidate.has_rate:
        return {"rated": {}, "picked": {}}

    def unlikeness(run: Run) -> tuple[bool, bool]:
        return run.setup.dataset_version != candidate.setup.dataset_version, run.started_at > candidate.started_at

    baseline = baseline or min((run for run in rated if run.id != candidate.id), key=unlikeness)
    return {
        "rated": {run.id: _described(visit, run.summary) for run in rated},
        "picked": {"baseline": baseline.id, "candidate": candidate.id},
    }


def _described(visit: Visit, run: Record) -> str:
    names = [_shortened(_author(run)), _shortened(run["dataset"])]
    result = f"{run['status']}, {figures.share(run['pass_rate'])}"
    return " · ".join([visit.clock(run["started_at"]), *names, result, run["run_id"][:_ID_SHOWN]])


def _shortened(name: str) -> str:
    """Paths, URLs and models' names differ most at their ends."""
    return name if len(name) <= _NAME_SHOWN else f"…{name[-_NAME_SHOWN:]}"


def _rate(compared: Record, side: str) -> Record:
    """On the cases that were scored in both runs."""
    rate = compared[f"{side}_pass_rate"]
    return as_fields(None if rate is None else wilson(rate, compared["n"]), "pass_rate")


def _run(store: RunStore, run_id: str) -> Run:
    try:
        return store.get(run_id)
    except UserError as error:
        raise NotFound(str(error)) from error


def _calls_link(visit: Visit, run_id: str, only: str | None = None) -> str:
    return visit.address.to("/ui/calls", only=only, where=f"run={run_id}", period="all", since=None, until=None)


def _cases_counted(run: Record) -> Cell:
    if "passed" not in run:  # it never finished
        return Cell(figures.UNKNOWN)
    cases = run["passed"] + run["failed"] + run["unscored"]
    return Cell(f"{cases:,}", note=f"{run['unscored']:,} unscored" if run["unscored"] else None)


def _author(run: Record) -> str:
    return str(run["model"] or run["target"] or "the dataset itself")


def _case_record(each: Try) -> Record:
    why = "" if each.verdict == "pass" else each.attempt.why
    return each.attempt.as_record() | {"verdict": each.verdict, "why": why, "question": question_of(each.attempt)}


def _paired(baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> list[Case]:
    """Every case of either run, marked with how it changed."""
    changes = changes_by_case(baseline, candidate)
    before = by_case(baseline)
    after = by_case(candidate)
    cases = [
        Case.of(case, _change(changes.get(case)), before.get(case, []), after.get(case, []))
        for case in sorted(before | after, key=natural)
    ]
    return sorted(cases, key=lambda case: _CHANGES.index(case.mark))


def _change(in_share_passed: Fraction | None) -> str:
    if in_share_passed is None:
        return "left_out"
    if in_share_passed == 0:
        return "unchanged"
    return "improved" if in_share_passed > 0 else "regressed"


def _changes(cases: Sequence[Case]) -> Table:
    """The cases that went worse or better, each with the worst try of either side."""
    records = []
    for case in cases:
        if case.mark in _CHANGED:
            record = {"case": case.id, "change": case.mark, "question": case.question}
            for side, tries in zip(_SIDES, case.sides, strict=True):
                worst = _case_record(tries[0])
                record |= {f"{side}_{name}": worst[name] for name in _SIDE_FIELDS}
            records.append(record)
    fields = ("case", "change", *(f"{side}_{name}" for side in _SIDES for name in _SIDE_FIELDS), "question")
    return Table("changes", fields, records)
