"""Evaluation runs: the list, one run's gate, and two side by side."""

from collections.abc import Sequence

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard.tables import Cell, Column, Table, badge, rate_cell
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.interface import WORST_FIRST
from tallygate.evaluators.runs import wording
from tallygate.evaluators.runs.comparison import compare_runs
from tallygate.evaluators.runs.gate import by_case, worst_try
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.scores.statistics import as_fields, wilson

_MOST_RUNS = 200
_MOST_CASES = 200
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
_CASE_FIELDS = ("case", "repeat", "verdict", "why", "answer", "cost", "currency", "latency_ms", "call_id")


def listing(visit: Visit) -> Page:
    def name(run: Record) -> Cell:
        return Cell(_author(run), visit.address.to(f"/ui/runs/{run['run_id']}"), visit.clock(run["started_at"]))

    def cost(run: Record) -> Cell:
        text = wording.cost_of(run) if "costs" in run else figures.UNKNOWN
        if not run["incomplete_calls"]:
            return Cell(text)
        return Cell(f"{text} *", _incomplete_calls_link(visit, run["run_id"]), "priced in part")

    columns = [
        Column("Answers by", name, "name"),
        Column("Dataset", lambda run: run["dataset"], "name", is_minor=True),
        Column("Run", lambda run: run["run_id"], "name", is_minor=True),
        Column("Gate", lambda run: badge(run["status"]), "word"),
        Column("Pass rate (95%)", rate_cell),
        Column("n", _cases_counted),
        Column("Cost", cost, is_minor=True),
    ]
    # One more than is shown, to learn whether there are older ones.
    newest = RunStore(visit.database).newest(None if visit.is_export else _MOST_RUNS + 1)
    has_older = not visit.is_export and len(newest) > _MOST_RUNS
    shown = newest[:_MOST_RUNS] if has_older else newest
    incomplete = CallSearch(visit.database).incomplete_by_run([run.id for run in shown])
    runs = [run.summary | {"incomplete_calls": incomplete.get(run.id, 0)} for run in shown]
    rated = {run["run_id"]: f"{_author(run)} · {run['run_id']}" for run in runs if run.get("pass_rate") is not None}
    return Page(
        "runs.html", {"runs": Table("runs", _RUN_FIELDS, runs, columns), "rated": rated, "has_older": has_older}
    )


def one(visit: Visit, run_id: str) -> Page:
    store = RunStore(visit.database)
    run = _run(store, run_id)
    attempts = sorted(store.attempts(run.id), key=lambda attempt: WORST_FIRST.index(attempt.verdict))

    def case(row: Record) -> Cell:
        link = visit.address.to(f"/ui/calls/{row['call_id']}") if row["call_id"] else None
        return Cell(row["case"], link, f"try {row['repeat']}" if run.setup.repeat > 1 else None)

    columns = [
        Column("Case", case, "name"),
        Column("Verdict", lambda row: badge(row["verdict"]), "word"),
        Column("Why", lambda row: row["why"], "prose"),
        Column("Answer", lambda row: row["answer"] or "", "prose", is_minor=True),
    ]
    values = {
        "run": run.summary,
        "facts": wording.run_facts(run.report) if run.report else [],
        "incomplete_calls": CallSearch(visit.database).incomplete_by_run([run.id]).get(run.id, 0),
        "incomplete_link": _incomplete_calls_link(visit, run.id),
        "cases": Table("cases", _CASE_FIELDS, [_case_record(attempt) for attempt in attempts], columns, _MOST_CASES),
    }
    return Page("run.html", values)


def side_by_side(visit: Visit) -> Page:
    baseline_id = visit.address.get("baseline")
    candidate_id = visit.address.get("candidate")
    if not baseline_id or not candidate_id:
        raise UserError("choose a baseline and a candidate on the Runs page")
    store = RunStore(visit.database)
    baseline = _run(store, baseline_id)
    candidate = _run(store, candidate_id)
    # Unlike runs are compared on the cases that they share, under a warning.
    compared = compare_runs(store, baseline, candidate, force=True)
    values = {
        "sides": {"Baseline": baseline.summary, "Candidate": candidate.summary},
        "rates": {side.title(): _rate(compared, side) for side in _SIDES},
        "author": _author,
        "compared": compared,
        "incomplete": CallSearch(visit.database).incomplete_by_run([baseline.id, candidate.id]),
        "facts": [(label, text) for label, text in wording.comparison_facts(compared) if label != "warning"],
        "changes": _changes(compared, store.attempts(baseline.id), store.attempts(candidate.id)),
    }
    return Page("compare.html", values)


def _rate(compared: Record, side: str) -> Record:
    """On the cases that were scored in both runs."""
    rate = compared[f"{side}_pass_rate"]
    return as_fields(None if rate is None else wilson(rate, compared["n"]), "pass_rate")


def _run(store: RunStore, run_id: str) -> Run:
    try:
        return store.get(run_id)
    except UserError as error:
        raise NotFound(str(error)) from error


def _incomplete_calls_link(visit: Visit, run_id: str) -> str:
    where = f"run={run_id}"
    return visit.address.to("/ui/calls", only="incomplete", where=where, period="all", since=None, until=None)


def _cases_counted(run: Record) -> Cell:
    if "passed" not in run:  # it never finished
        return Cell(figures.UNKNOWN)
    cases = run["passed"] + run["failed"] + run["unscored"]
    return Cell(f"{cases:,}", note=f"{run['unscored']:,} unscored" if run["unscored"] else None)


def _author(run: Record) -> str:
    return str(run["model"] or run["target"] or "the dataset itself")


def _case_record(attempt: Attempt) -> Record:
    is_blocked = attempt.unfinished == "blocked" and attempt.verdict != "fail"
    verdict = "blocked" if is_blocked else attempt.verdict
    return attempt.as_record() | {"verdict": verdict, "why": "" if verdict == "pass" else attempt.why}


def _changes(compared: Record, baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> Table:
    """The cases that went worse or better, each with the worst try of either side."""
    tries = {"baseline": by_case(baseline), "candidate": by_case(candidate)}
    records = []
    for change in ("regressed", "improved"):
        for case in compared[change]:
            record = {"case": case, "change": change}
            for side in _SIDES:
                worst = _case_record(worst_try(tries[side][case]))
                record |= {f"{side}_{name}": worst[name] for name in _SIDE_FIELDS}
            records.append(record)

    def answer(row: Record, side: str) -> Cell:
        return Cell(row[f"{side}_answer"] or "(no text)", note=row[f"{side}_why"] or None)

    columns = [
        Column("Case", lambda row: row["case"], "name"),
        Column("Change", lambda row: badge(row["change"]), "word"),
        Column("Baseline", lambda row: answer(row, "baseline"), "prose"),
        Column("Candidate", lambda row: answer(row, "candidate"), "prose"),
    ]
    fields = ("case", "change", *(f"{side}_{name}" for side in _SIDES for name in _SIDE_FIELDS))
    return Table("changes", fields, records, columns, _MOST_CASES)
