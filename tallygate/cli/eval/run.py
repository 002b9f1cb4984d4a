import asyncio
import re
import signal
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.errors import UserError
from tallygate.cli import output
from tallygate.cli.eval import run_output
from tallygate.cli.eval.progress import progress
from tallygate.cli.options import with_config, with_encoding, with_formats, with_judge
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import Dataset, read_dataset
from tallygate.evaluators.judges.families import kinship_warning
from tallygate.service.evaluation import dry_run as planning
from tallygate.service.evaluation.eval_run import EvalRun
from tallygate.service.evaluation.eval_session import Candidate, EvalSession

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
@with_formats(*run_output.FORMATS)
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
    for warning in {kinship_warning(seat.judge_name, options.model) for seat in seats if seat.spends} - {None}:
        output.note(f"Warning: {warning}.")
    async with session.gateway:
        _stop_gently_on_ctrl_c(session)
        run = EvalRun(session, dataset, seats, options.threshold, options.concurrency, options.force, progress)
        baseline = None
        if options.baseline:
            baseline = (
                await run.original_baseline()
                if options.baseline == _ORIGINAL
                else run.stored_baseline(options.baseline)
            )
        report, attempts = await run.execute(candidate, repeat=options.repeat, resume=options.resume, baseline=baseline)
    run_output.write_files(report, attempts, options.out, options.markdown, options.junit)
    run_output.show_report(report, attempts, options.form)
    if session.allowance.stopped_by == "interrupt":
        return 130
    return {"pass": 0, "fail": 1, "blocked": 3 if options.fail_on_blocked else 0}[report["status"]]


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
