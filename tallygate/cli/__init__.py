"""The command line. Each command has a module, imported only when it is run, so that `--help` is quick."""

import gc
import importlib
import logging
import os
import sys

import click

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.errors import UserError

COMMANDS = {
    "serve": "Run the proxy.",
    "demo": "See it all on scripted traffic, with no key.",
    "ui": "Serve the dashboard alone.",
    "calls": "List calls, or explain one.",
    "report": "Report on cost, latency, context or quality.",
    "scores": "List the judges' results.",
    "eval": "Run datasets, compare runs, calibrate and review judges.",
    "keys": "Make, list and revoke the proxy's own keys.",
    "caps": "Show how full the spend caps are.",
    "budget": "Say how many retrieved chunks fit in a window.",
    "reprice": "Price stored usage again with today's config.",
    "prices": "Download a newer price table.",
    "prune": "Drop stored text.",
    "copy-ledger": "Copy a SQLite ledger into PostgreSQL.",
    "doctor": "Check the installation.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Imports make many objects and no garbage, so collecting among them only slows the start and the exit.
        gc.disable()
        command: click.Command = importlib.import_module(f"tallygate.cli.{cmd_name.replace('-', '_')}").command
        gc.freeze()
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tallygate")
def tallygate() -> None:
    """A proxy that keeps exact books on your LLM calls, and judges a sample of the answers."""


def main() -> None:
    logging.basicConfig(format="tallygate: %(message)s", level=logging.WARNING)
    logging.getLogger("tallygate").setLevel(logging.INFO)
    try:
        status = tallygate.main(prog_name="tallygate", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        status = _fail(f"{error.format_message()} See `{context.command_path if context else 'tallygate'} --help`.")
    except UserError as error:
        status = _fail(str(error))
    except DatabaseUnavailable as error:
        status = _fail(f"the database is not available: {error}; try again, or run `tallygate doctor`")
    except click.Abort:
        status = 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _fail(message: str) -> int:
    click.echo(f"tallygate: {' '.join(message.split())}", err=True)
    return 2
