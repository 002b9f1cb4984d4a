"""`tallygate eval export`."""

from typing import BinaryIO

import click

from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import to_json
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_selection
from tallygate.config import Config
from tallygate.evaluators.datasets.export import case_of
from tallygate.evaluators.interface import NOT_APPLICABLE, worst
from tallygate.evaluators.redaction import media
from tallygate.evaluators.scores.score_store import Score, ScoreStore


@click.command("export")
@click.option("--out", type=click.File("wb", lazy=True), default="-", help="A .jsonl file. Default: stdout.")
@click.option("--verdict", type=click.Choice(["pass", "fail", "unscored"]), help="Only calls that were judged so.")
@click.option("--limit", type=click.IntRange(min=0), default=0, help="Only the newest so many.")
@with_selection
@with_config()
def command(config: Config, selection: Selection, out: BinaryIO, verdict: str | None, limit: int) -> None:
    """Turn captured traffic into a dataset of whole requests, with the original answers, costs and latencies.

    \b
    tallygate eval export --since 7d --where tag:team=search --out traffic.jsonl
    """
    database = existing_ledger(config)
    scores = ScoreStore(database)
    exported = lacking_media = 0
    for call, transcript in CallStore(database).with_text(selection):
        if transcript.request is None:  # it was sampled for the judges, and not captured
            continue
        if verdict is not None and _verdict(scores.of_call(call.id)) != verdict:
            continue
        if media.was_left_out(transcript.request):
            lacking_media += 1
            continue
        out.write(to_json(case_of(call, transcript)) + b"\n")
        exported += 1
        if exported == limit:
            break
    message = f"Exported {figures.plural(exported, 'case')}."
    if lacking_media:
        calls = figures.plural(lacking_media, "call")
        message += f" Left out {calls} whose media was too large to keep; see evaluation.capture_media_kb."
    elif not exported:
        message += " Only captured calls can be exported; set evaluation.capture_rate."
    if exported and config.evaluation.redact:
        message += " The text is redacted, so a replay may differ from the original, in tool arguments too."
    output.note(message)


def _verdict(scores: list[Score]) -> str | None:
    return worst({score.verdict for score in scores if score.reason != NOT_APPLICABLE})
