"""`tallygate eval review`."""

import click

from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_selection
from tallygate.config import Config
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores.label_store import LabelStore
from tallygate.evaluators.text import joined


@click.command("review")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's question.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, help="How many to label. Default: 50.")
@with_selection
@with_config()
def command(config: Config, selection: Selection, evaluator: str | None, limit: int) -> None:
    """Label a random sample of judged answers, with the verdicts hidden. `report quality` then corrects its rates."""
    database = existing_ledger(config)
    labels = LabelStore(database)
    calls = CallStore(database)
    tasks = labels.draw(selection, evaluator, limit)
    if not tasks:
        output.note("No judged answer is waiting for a label.")
        return
    stored = 0
    for number, task in enumerate(tasks, 1):
        transcript = calls.transcript(task.call_id)
        material = material_of(transcript, config.evaluation.context_patterns) if transcript else None
        if not material:
            continue
        click.echo(f"\n===== {number} of {len(tasks)}: {output.plain(task.evaluator)} =====")
        _show(material.request)
        reply = _ask(task.question(config.evaluation.evaluators))
        if reply == "q":
            break
        if reply == "s":
            continue
        if labels.add(task, "pass" if reply == "y" else "fail"):
            stored += 1
    output.note(f"Stored {figures.plural(stored, 'label')}.")


def _show(request: EvaluationRequest) -> None:
    tool_calls = [f"{call.name}({call.arguments})" for call in request.tool_calls]
    parts = {
        "Question": request.user_text,
        "Context": joined(request.documents),
        "Reference": request.expectations.reference,
        "Answer": "\n".join([request.response, *tool_calls]),
    }
    for heading, text in parts.items():
        if text:
            output.print_passage(heading, text)


def _ask(question: str) -> str:
    """The first letter of the reply."""
    choices = click.Choice(["y", "n", "s", "q", "yes", "no", "skip", "quit"], case_sensitive=False)
    try:
        reply: str = click.prompt(f"\n{question} [y]es [n]o [s]kip [q]uit", type=choices, show_choices=False, err=True)
    except click.Abort:
        return "q"
    return reply[0]
