"""`tallygate eval review`."""

import getpass
from collections.abc import Sequence

import click

from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.accounting.transcript import Message, ToolCall
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_selection
from tallygate.config import Config
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores import legible
from tallygate.evaluators.scores.label_store import LabelStore
from tallygate.evaluators.scores.questions import Wordings
from tallygate.evaluators.scores.review_sample import ReviewSample
from tallygate.evaluators.text import joined


@click.command("review")
@click.option("--evaluator", metavar="NAME", help="Only this evaluator's question.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, help="How many to label. Default: 50.")
@click.option("--reviewer", metavar="NAME", help="Whose labels these are. Default: your login name.")
@with_selection
@with_config()
def command(config: Config, selection: Selection, evaluator: str | None, limit: int, reviewer: str | None) -> None:
    """Label a random sample of judged answers, with the verdicts hidden. `report quality` then corrects its rates."""
    database = existing_ledger(config)
    labels = LabelStore(database)
    calls = CallStore(database)
    reviewer = labels.reviewer_named(_login_name() if reviewer is None else reviewer)
    wordings = Wordings(database, config.evaluation.evaluators)
    sample = ReviewSample(database, selection, wordings, evaluator, reviewer)
    tasks = sample.draw(limit)
    if not tasks:
        output.note("No judged answer is waiting for a label.")
        if "no_text" in sample.obstacles():
            output.note("Answers whose text has been pruned or forgotten cannot be labelled.")
        return
    output.note(f"Labelling as {output.plain(reviewer)}; --reviewer gives another name.")
    stored = 0
    for number, task in enumerate(tasks, 1):
        transcript = calls.transcript(task.call_id)
        material = material_of(transcript, config.evaluation.context_patterns) if transcript else None
        if not transcript or not material:
            continue
        click.echo(f"\n===== {number} of {len(tasks)}: {output.plain(task.evaluator)} =====")
        _show(transcript.messages, material.request)
        reply = _ask(output.plain(wordings.of(task.evaluator, task.version)))
        if reply == "q":
            break
        if reply == "s":
            continue
        if labels.add(task, "pass" if reply == "y" else "fail", reviewer):
            stored += 1
    output.note(f"Stored {figures.plural(stored, 'label')}.")


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "terminal"


def _show(messages: Sequence[Message], request: EvaluationRequest) -> None:
    is_only_the_question = [message.text.strip() for message in messages] == [request.user_text]
    for message in [] if is_only_the_question else messages:
        text = legible.unescaped(message.text) if message.role in ("tool", "function") else message.text
        output.print_passage(f"Sent as {message.role}", _with_calls(text, message.tool_calls))
    parts = {
        "Question": request.user_text,
        "Context": legible.unescaped(joined(request.documents)),
        **legible.expected(request.expectations),
        "Answer": _with_calls(request.answer, request.tool_calls),
    }
    for heading, text in parts.items():
        if text:
            output.print_passage(heading, text)


def _with_calls(text: str, tool_calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *map(legible.tool_call, tool_calls)]))


def _ask(question: str) -> str:
    """The first letter of the reply."""
    choices = click.Choice(["y", "n", "s", "q", "yes", "no", "skip", "quit"], case_sensitive=False)
    try:
        reply: str = click.prompt(f"\n{question} [y]es [n]o [s]kip [q]uit", type=choices, show_choices=False, err=True)
    except click.Abort:
        return "q"
    return reply[0]
