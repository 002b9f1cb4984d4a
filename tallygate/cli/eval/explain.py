"""`tallygate eval explain`."""

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_formats
from tallygate.config import Config
from tallygate.evaluators.live.explanation import explain
from tallygate.evaluators.scores.reasons import in_words


@click.command("explain")
@click.argument("call_id")
@with_formats("table", "json")
@with_config()
def command(config: Config, call_id: str, form: str) -> None:
    """Show the question, context and answer that a call's judges were given, and what each of them said."""
    database = existing_ledger(config)
    call = CallStore(database).starting_with(call_id.strip().lower())
    if call is None:
        archive_gaps.refuse_if_archived(database, call_id)
        raise UserError(f"{call_id} is not the start of exactly one call's id; copy one from `tallygate scores`")
    explained = explain(database, call, config.evaluation.context_patterns)
    if form == "json":
        output.print_json(explained)
        return
    if explained["context_source"]:
        _show_material(explained)
    for score in explained["scores"]:
        output.print_passage(
            _heading(score), score["feedback"] or (in_words(score["reason"]) if score["reason"] else "")
        )
    for note in explained["notes"]:
        output.note(note)


def _show_material(explained: Record) -> None:
    output.print_passage("Question", explained["question"])
    if not explained["documents"]:
        output.print_passage("Context", "None was found: the prompt seems to hold only instructions and the question.")
    for number, document in enumerate(explained["documents"], 1):
        name = f" [{document['id']}]" if document["id"] else ""
        output.print_passage(f"Document {number}{name} (source: {explained['context_source']})", document["text"])
    if explained["reference"]:
        output.print_passage("Reference", explained["reference"])
    tool_calls = [f"{tool['name']}({tool['arguments']})" for tool in explained["tool_calls"]]
    output.print_passage("Answer", "\n".join([explained["answer"], *tool_calls]).strip())


def _heading(score: Record) -> str:
    details = [score["verdict"] if score["reason"] is None else f"{score['verdict']} ({score['reason']})"]
    if score["score"] is not None:
        details.append(f"score {score['score']:.2f}")
    if score["judge_model"]:
        details.append(f"judged by {score['judge_model']}")
    return f"{score['evaluator']}, {', '.join(details)}"
