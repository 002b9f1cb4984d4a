import click
import msgspec

from tallygate.accounting.ledger.selection import Selection
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.cli.report.quality import NO_SCORES
from tallygate.config import Config
from tallygate.evaluators.scores.score_store import Score, ScoreStore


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
    scores = ScoreStore(existing_ledger(config)).newest(selection, limit, verdict)
    if form != "table":
        output.print_records(form, Score.__struct_fields__, map(msgspec.structs.asdict, scores))
    elif rows := [(s.call_id, s.evaluator, s.verdict, s.feedback[:200] or s.reason or "") for s in scores]:
        output.print_table(("call", "evaluator", "verdict", "feedback"), rows, names=(3,))
    else:
        output.note(NO_SCORES)
