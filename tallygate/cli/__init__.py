"""The command line. Each command has a module, imported only when it is run, so that `--help` is quick."""

import gc
import importlib
import logging
import os
import sys

import click

from tallygate.accounting.database.interface import (
    DatabaseDamaged,
    DatabaseUnavailable,
    RowRefused,
    StatementRefused,
    explain_refusal,
)
from tallygate.accounting.errors import UserError

COMMANDS = {
    "serve": "Run the proxy.",
    "demo": "See it all on scripted traffic, with no key.",
    "ui": "Serve the dashboard alone.",
    "calls": "List calls, or explain one.",
    "tasks": "List agent runs and conversations, or show the steps of one.",
    "report": "Report on cost, tasks, latency, context or quality.",
    "scores": "List the judges' results.",
    "reconcile": "Compare a provider's bill with the books.",
    "export": "Write the books to a file, for Datasette or finance tools.",
    "eval": "Run datasets, compare runs, calibrate and review judges.",
    "keys": "Make, list and revoke the proxy's own keys.",
    "caps": "Show how full the spend caps are.",
    "alerts": "Show what is firing and what fired; test the webhooks.",
    "budget": "Say how many retrieved chunks fit in a window.",
    "import": "Book a file of a batch's results.",
    "reprice": "Price stored usage again with today's config.",
    "prices": "Download a newer price table.",
    "prune": "Drop stored text.",
    "archive": "Move old calls to Parquet files.",
    "forget": "Remove a user's text and identifiers.",
    "copy-ledger": "Copy a SQLite ledger into PostgreSQL.",
    "doctor": "Check the installation.",
}

# No module can be named after a keyword of Python.
_MODULES = {"import": "import_results"}

# Exit statuses. The second is the one that shells give for Ctrl-C.
_MISTAKE = 2
_INTERRUPTED = 130


class _LazyGroup(click.Group):
    """Lists its commands from `COMMANDS`, and imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Imports make many objects and no garbage, so collecting among them only slows the start and the exit.
        gc.disable()
        module = importlib.import_module(f"tallygate.cli.{_MODULES.get(cmd_name) or cmd_name.replace('-', '_')}")
        gc.freeze()
        gc.enable()
        command: click.Command = module.command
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
        command_path = context.command_path if context else "tallygate"
        status = _fail(f"{error.format_message()} See `{command_path} --help`.")
    except UserError as error:
        status = _fail(str(error))
    except DatabaseDamaged as error:
        status = _fail(f"cannot use the ledger: {error}")
    except DatabaseUnavailable as error:
        status = _fail(f"the database is not available: {error}; try again, or run `tallygate doctor`")
    except (StatementRefused, RowRefused) as error:
        status = _fail(explain_refusal(error))
    except click.Abort:
        status = _INTERRUPTED
    except BrokenPipeError:
        # The reader left, as `| head` does. Python flushes stdout at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _fail(message: str) -> int:
    one_line = " ".join(message.split())
    click.echo(f"tallygate: {one_line}", err=True)
    return _MISTAKE
