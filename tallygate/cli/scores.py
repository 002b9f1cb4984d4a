"""`tallygate scores`."""

from collections.abc import Iterable

import click
import msgspec

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import archive_gaps
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.cli.report.quality import NO_SCORES
from tallygate.config import Config
from tallygate.evaluators.scores.score_store import Score, ScoreStore

_FEEDBACK_SHOWN = 200


@click.command("scores")
@click.option("--verdict", type=click.Choice(["pass", "fail", "unscored"], case_sensitive=False), help="Only these.")
@with_limit
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, verdict: str | None, limit: int, form: str) -> None:
    """List the judges' results, the newest first.

    \b
    tallygate scores --verdict fail --where tag:team=search
    """
    database = existing_ledger(config)
    output.note_if_any(archive_gaps.of_rows(database, selection))
    store = ScoreStore(database)
    with output.limited(lambda most: store.newest(selection, most, verdict), limit) as scores:
        _list(scores, form)


def _list(scores: Iterable[Score], form: str) -> None:
    if form != "table":
        output.print_records(form, Score.__struct_fields__, map(msgspec.structs.asdict, scores))
    elif rows := [_row(score) for score in scores]:
        output.print_table(("call", "evaluator", "verdict", "feedback"), rows, names=(3,))
    else:
        output.note(NO_SCORES)


def _row(score: Score) -> list[str]:
    why = score.feedback[:_FEEDBACK_SHOWN] or score.reason or ""
    return [score.call_id, score.evaluator, score.verdict, why]
