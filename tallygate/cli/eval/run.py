import asyncio
import re
import signal
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.call import new_id
from tallygate.accounting.cost_report import Record
from tallygate.accounting.errors import UserError
from tallygate.cli import output
from tallygate.cli.eval import run_output
from tallygate.cli.eval.progress import progress
from tallygate.cli.options import with_config, with_encoding, with_judge
from tallygate.config import Config
from tallygate.evaluators.families import kinship_warning
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs import comparison
from tallygate.evaluators.runs.cases import Dataset, read_dataset
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.runs.runner import Runner
from tallygate.service import dry_run as planning
from tallygate.service.eval_session import Candidate, EvalSession

_ORIGINAL = "original"
_FILE = click.Path(dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class _Options:
    model: str | None
    target: str | None
    target_key_env: str | None
    evaluators: tuple[str, ...]
    threshold: float
    baseline: str | None
    force: bool
    repeat: int
    concurrency: int
    max_cost: str | None
    resume: bool
    dry_run: bool
    fail_on_blocked: bool
    out: Path | None
    markdown: Path | None
    junit: Path | None
    form: str


@click.command("run")
@click.argument("file", metavar="DATASET", type=Path)
@click.option("--model", help="Have this model answer. Default: judge each case's own answer.")
@click.option("--target", metavar="URL", help="Have your own OpenAI-compatible app answer.")
@click.option("--target-key-env", metavar="NAME", help="The variable that holds the app's key.")
@click.option(
    "--evaluator", "evaluators", multiple=True, metavar="NAME", help="In place of the config's. May be repeated."
)
@click.option("--threshold", type=click.FloatRange(0, 1), default=0.9, help="The pass rate to reach. Default: 0.9.")
@click.option(
    "--baseline", metavar="RUN", help="Also fail if worse than this run; `original` is the cases' own answers."
)
@click.option("--force", is_flag=True, help="Compare with a baseline that had another dataset or judge.")
@click.option("--repeat", type=click.IntRange(1, 100), default=1, help="Tries for each case. Default: 1.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, help="Cases at once. Default: 4.")
@click.option("--max-cost", metavar="AMOUNT", help="Stop when the run has spent this.")
@click.option("--resume", is_flag=True, help="Carry on with the last run of this kind, which was stopped.")
@click.option("--dry-run", is_flag=True, help="Only say how many calls it would make, and the most they can cost.")
@click.option("--fail-on-blocked", is_flag=True, help="Exit 3, not 0, if a model has no key or server.")
@click.option("--out", type=_FILE, help="Write one JSON record a case.")
@click.option("--markdown", type=_FILE, help="Also write the report as Markdown.")
@click.option("--junit", type=_FILE, help="Also write the report as JUnit XML.")
@click.option("--format", "form", type=click.Choice(run_output.FORMATS, case_sensitive=False), default="table")
@with_encoding
@with_judge
@with_config(judge="evaluation.judge.model")
def command(config: Config, file: Path, encoding: str | None, **options: Any) -> int:
    """Run a dataset through the gate. The exit status is 0 on pass or blocked, and 1 on fail.

    \b
    tallygate eval run cases.jsonl --model gpt-4o-mini --judge local --threshold 0.8
    tallygate eval run traffic.jsonl --model gpt-4o-mini --baseline original
    """
    chosen = _Options(**options)
    if chosen.max_cost is not None and not re.fullmatch(r"\d*\.?\d+([eE]-\d\d?)?", chosen.max_cost):
        raise UserError(f"--max-cost is {chosen.max_cost!r}; write a plain amount, such as 0.50")
    run_output.check_writable([chosen.out, chosen.markdown, chosen.junit], file)
    return asyncio.run(_main(config, read_dataset(file, encoding), chosen))


async def _main(config: Config, dataset: Dataset, options: _Options) -> int:
    session = EvalSession(config, None if options.max_cost is None else Decimal(options.max_cost))
    candidate = Candidate(options.model, options.target, options.target_key_env)
    candidates = [Candidate(), candidate] if options.baseline == _ORIGINAL else [candidate]
    specs = session.specs_for(dataset.cases, options.evaluators)
    seats = session.seat(specs)
    for each in candidates:
        session.choose(each, dataset)
    if options.dry_run:
        run_output.show_plan(
            await planning.plan(session, dataset, specs, options.repeat, len(candidates) > 1), options.form
        )
        return 0
    await session.check_access()
    for warning in {kinship_warning(seat.judge_name, options.model) for seat in seats} - {None}:
        output.note(f"Warning: {warning}.")
    async with session.gateway:
        _stop_gently_on_ctrl_c(session)
        store = RunStore(session.gateway.database)
        baseline = await _baseline(session, store, dataset, seats, options)
        session.choose(candidate, dataset)
        report, attempts = await _run(session, store, dataset, seats, options, options.repeat, options.resume)
        if baseline and report["pass_rate"] is not None and not session.allowance.stopped_by:
            _add_comparison(report, store, baseline, options.force)
    run_output.write_files(report, attempts, options.out, options.markdown, options.junit)
    run_output.show_report(report, attempts, options.form)
    if session.allowance.stopped_by == "interrupt":
        return 130
    return {"pass": 0, "fail": 1, "blocked": 3 if options.fail_on_blocked else 0}[report["status"]]


async def _baseline(
    session: EvalSession, store: RunStore, dataset: Dataset, seats: list[Seat], options: _Options
) -> Run | None:
    if options.baseline is None:
        return None
    if options.baseline != _ORIGINAL:
        baseline = store.get(options.baseline)
        comparison.check_comparable(baseline, session.setup(dataset, seats, options.repeat), options.force)
        return baseline
    session.choose(Candidate(), dataset)
    # The cases' own answers never change, so they are judged once for any number of candidates.
    baseline_run = store.latest(session.setup(dataset, seats, 1))
    if not (baseline_run and baseline_run.is_complete):
        report, _ = await _run(session, store, dataset, seats, options, 1, resume=baseline_run is not None)
        baseline_run = store.get(report["run_id"])
    return baseline_run if baseline_run.report and baseline_run.report["pass_rate"] is not None else None


async def _run(
    session: EvalSession,
    store: RunStore,
    dataset: Dataset,
    seats: list[Seat],
    options: _Options,
    repeat: int,
    resume: bool,
) -> tuple[Record, list[Attempt]]:
    setup = session.setup(dataset, seats, repeat)
    if not resume:
        store.start(run_id := new_id(time.time_ns() // 1000)[:16], setup)
    elif (latest := store.latest(setup)) and not latest.is_complete:
        run_id = latest.id
    else:
        raise UserError("there is no stopped run with this dataset, model and judge; leave out --resume")
    patterns = session.gateway.config.evaluation.context_patterns
    runner = Runner(run_id, store, seats, session.answer if session.answering else None, session.allowance, patterns)
    with progress(len(dataset.cases) * repeat) as advance:
        attempts = await runner.run(dataset.cases, repeat, options.concurrency, advance)
    if runner.fatal:
        raise UserError(str(runner.fatal))
    report = run_report(run_id, setup, attempts, options.threshold)
    report |= {"stopped_by": session.allowance.stopped_by, "credentials": session.credentials(), "comparison": None}
    if cause := {"max_cost": "at --max-cost", "interrupt": "on request"}.get(report["stopped_by"]):
        report["notes"].append(f"The run stopped {cause}. Add --resume to carry on without paying again.")
    store.finish(run_id, report)
    return report, attempts


def _add_comparison(report: Record, store: RunStore, baseline: Run, force: bool) -> None:
    report["comparison"] = comparison.compare_runs(store, baseline, store.get(report["run_id"]), force)
    if report["comparison"]["verdict"] == "worse":
        report["status"] = "fail"
        report["reasons"].append("It is worse than the baseline.")
    store.finish(report["run_id"], report)


def _stop_gently_on_ctrl_c(session: EvalSession) -> None:
    """Calls under way are paid for already, so the first signal waits for them."""
    loop, numbers = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def stop() -> None:
        session.allowance.stopped_by = "interrupt"
        output.note("Stopping after the calls under way. Ctrl-C again abandons them.")
        for number in numbers:
            loop.remove_signal_handler(number)

    for number in numbers:
        loop.add_signal_handler(number, stop)
