"""`tallygate doctor`."""

import asyncio

import click

from tallygate.cli import output
from tallygate.cli.options import with_config, with_format
from tallygate.config import Config
from tallygate.service.doctor import Finding, examine


@click.command("doctor")
@with_format
@with_config()
def command(config: Config, form: str) -> int:
    """Check the config, database, vocabulary, price table, upstreams and judge.

    It asks each upstream for its model list, and the judge one short question. The exit status is 1 if a check fails.
    """
    findings = asyncio.run(examine(config))
    if form == "table":
        for finding in findings:
            click.echo(output.plain(f"{finding.status:8}{finding.check}: {finding.detail}"))
            if finding.mend:
                click.echo(output.plain(f"{'':8}to mend: {finding.mend}"))
    else:
        output.print_records(form, Finding._fields, [finding._asdict() for finding in findings])
    has_failed = any(finding.status == "failed" for finding in findings)
    return 1 if has_failed else 0
