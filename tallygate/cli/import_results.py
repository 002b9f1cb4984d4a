"""`tallygate import`."""

from pathlib import Path

import click

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.batch_store import BatchStore
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import label
from tallygate.cli import output
from tallygate.cli.options import with_config, with_encoding, with_format
from tallygate.config import Config
from tallygate.service import importing
from tallygate.service.runtime import Runtime

_FIELDS = ("batch_id", "lines", "booked", "already_booked", "unreadable")
_MOST_LISTED = 5


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@click.option("--batch", metavar="ID", help="The batch that they are from. Default: found from the files.")
@click.option(
    "--upstream", metavar="NAME", help="Whose prices apply. Default: the batch's, or one that takes the model."
)
@with_encoding
@with_format
@with_config()
def command(
    config: Config, files: tuple[Path, ...], batch: str | None, upstream: str | None, encoding: str | None, form: str
) -> None:
    """Book the results of an OpenAI or Anthropic batch. Lines that are on the books already are not booked again.

    \b
    tallygate import output.jsonl errors.jsonl --batch batch_abc123
    """
    runtime = Runtime.of(config, require_keys=False)
    results = importing.ResultFiles(files, encoding)
    survey = results.survey()
    ledger = Ledger(open_database(config.database_location), runtime.prices.pricer)
    store = BatchStore(ledger.database)
    batch_id = label((batch or "").strip()) or importing.find_batch(store, results, survey)
    source = importing.find_source(runtime, ledger, survey, batch_id, upstream)
    new = importing.book(ledger, results, survey, source, batch_id)
    if form != "table":
        counts = (batch_id, survey.lines, new, survey.lines - new, len(survey.unreadable))
        output.print_records(form, _FIELDS, [dict(zip(_FIELDS, counts, strict=True))])
    done = f"{figures.plural(new, 'line')} of {batch_id or 'an unknown batch'}"
    if survey.unreadable:
        raise UserError(
            f"booked {done}, but {figures.plural(len(survey.unreadable), 'line')} cannot be read, the first at "
            f"{survey.unreadable[0]}; download the file again, and import that"
        )
    output.note(f"Booked {done}; {survey.lines - new:,} were on the books already.")
    is_submitter_known = batch_id and store.get(batch_id).call_id
    if not is_submitter_known and (waiting := [each.id for each in store.unsettled()]):
        output.note(
            "They have no key, user or tags. If they are from a batch that was submitted here, import them again "
            f"with --batch. These are not settled: {', '.join(waiting[-_MOST_LISTED:])}."
        )
