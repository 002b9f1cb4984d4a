import asyncio
import re
import signal
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.cli import output
from tallygate.cli.eval import candidates_output, run_output
from tallygate.cli.eval.progress import progress
from tallygate.cli.options import with_config, with_encoding, with_formats, with_judge
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import Dataset, read_dataset
from tallygate.evaluators.judges.families import kinship_warning
from tallygate.evaluators.runs.candidates import DEFAULT_MARGIN
from tallygate.evaluators.runs.run_store import Run
from tallygate.service.evaluation import dry_run as planning
from tallygate.service.evaluation.eval_run import EvalRun
from tallygate.service.evaluation.eval_session import Candidate, EvalSession

_ORIGINAL = "original"
_FILE = click.Path(dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class _Options:
    models: tuple[str, ...]
    margin: float | None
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

    @property
    def is_a_choice(self) -> bool:
        return len(set(self.models)) > 1 or self.margin is not None


@click.command("run")
@click.argument("file", metavar="DATASET", type=Path)
@click.option(
    "--model", "models", multiple=True, help="Have it answer; repeat to compare several. Default: the cases' answers."
)
@click.option(
    "--margin",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Name the cheapest model whose pass rate is shown to be at most this far under the baseline's. Default: 0.05.",
)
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
@with_formats(*run_output.FORMATS)
@with_encoding
@with_judge
@with_config(judge="evaluation.judge.model")
def command(config: Config, file: Path, encoding: str | None, **options: Any) -> int:
    """Run a dataset through the gate. The exit status is 0 on pass or blocked, and 1 on fail.

    \b
    tallygate eval run cases.jsonl --model gpt-4o-mini --judge local --threshold 0.8
    tallygate eval run traffic.jsonl --model gpt-4o-mini --baseline original
    tallygate eval run traffic.jsonl --model gpt-4o-mini --model gpt-4.1-nano --baseline original
    """
    chosen = _Options(**options)
    if chosen.max_cost is not None and not re.fullmatch(r"\d*\.?\d+([eE]-\d\d?)?", chosen.max_cost):
        raise UserError(f"--max-cost is {chosen.max_cost!r}; write a plain amount, such as 0.50")
    if chosen.is_a_choice and (chosen.junit or chosen.form == "junit"):
        raise UserError("JUnit holds one run; leave it out, or give one --model and no --margin")
    if chosen.is_a_choice and len(set(chosen.models)) + bool(chosen.baseline) < 2:
        raise UserError("there is nothing to choose between; give a --model, and a second one or a --baseline")
    run_output.check_writable([chosen.out, chosen.markdown, chosen.junit], file)
    return asyncio.run(_main(config, read_dataset(file, encoding), chosen))


async def _main(config: Config, dataset: Dataset, options: _Options) -> int:
    session = EvalSession(config, None if options.max_cost is None else Decimal(options.max_cost))
    models: list[str | None] = list(dict.fromkeys(options.models)) or [None]
    candidates = [Candidate(model, options.target, options.target_key_env) for model in models]
    specs = session.specs_for(dataset.cases, options.evaluators)
    seats = session.seat(specs)
    judges_originals = options.baseline == _ORIGINAL
    plans: list[Record] = []
    if judges_originals:
        session.choose(Candidate(), dataset)
    for candidate in candidates:
        session.choose(candidate, dataset)
        for warning in session.unspoken_apis(dataset):
            output.note(f"Warning: {warning}.")
        if options.dry_run:
            plans.append(await planning.plan(session, dataset, specs, options.repeat, judges_originals and not plans))
    if options.dry_run:
        run_output.show_plan(planning.combined(plans), options.form)
        return 0
    await session.check_access()
    kinships = {kinship_warning(seat.judge_name, model) for seat in seats if seat.spends for model in models}
    for kinship in sorted(filter(None, kinships)):
        output.note(f"Warning: {kinship}.")
    async with session.gateway:
        _stop_gently_on_ctrl_c(session)
        run = EvalRun(session, dataset, seats, options.threshold, options.concurrency, options.force, progress)
        baseline = None
        if judges_originals:
            baseline = await run.original_baseline()
        elif options.baseline:
            baseline = run.stored_baseline(options.baseline)
        if options.is_a_choice and (baseline or not options.baseline):
            statuses = await _choose(run, candidates, baseline, options)
        else:
            statuses = [await _run_one(run, candidates[0], baseline, options)]
    if session.allowance.stopped_by == "interrupt":
        return 130
    if "pass" in statuses and not (options.is_a_choice and session.allowance.stopped_by):
        return 0
    if set(statuses) == {"blocked"}:
        return 3 if options.fail_on_blocked else 0
    return 1


async def _run_one(run: EvalRun, candidate: Candidate, baseline: Run | None, options: _Options) -> str:
    """Returns the gate's status."""
    report, attempts = await run.execute(candidate, repeat=options.repeat, resume=options.resume, baseline=baseline)
    run_output.write_files(report, attempts, options.out, options.markdown, options.junit)
    run_output.show_report(report, attempts, options.form)
    return str(report["status"])


async def _choose(run: EvalRun, candidates: list[Candidate], baseline: Run | None, options: _Options) -> list[str]:
    """Returns the gate's status for each candidate."""
    margin = options.margin or DEFAULT_MARGIN
    choice, runs = await run.execute_each(
        candidates, baseline, margin=margin, repeat=options.repeat, resume=options.resume
    )
    if options.out:
        run_output.write_records(runs, options.out)
    if not choice["candidates"]:
        # The baseline has no rate, and its own report says why.
        for report, attempts in runs:
            run_output.show_report(report, attempts, options.form)
    else:
        candidates_output.show(choice, options.form)
        if options.markdown:
            options.markdown.write_text(candidates_output.markdown(choice) + "\n", encoding="utf-8")
    return [report["status"] for report, _ in runs]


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
