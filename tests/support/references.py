"""Writes docs/config.md and docs/commands.md from the code. `make docs` runs it, and a test checks that it was run."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic_core import to_jsonable_python

from tallygate.accounting.settings import Settings
from tallygate.cli import tallygate
from tallygate.config import Config
from tallygate.config_errors import every_key

DOCS = Path(__file__).parents[2] / "docs"
CONFIG_OPENING = """# Config

Commands read `config.yaml` in the current folder, or `--config FILE`; with neither, the defaults below apply. Paths are
relative to the file. An unknown key is an error. `NAME` is a name of your choosing; `caps`, `rate_limits`, `price`,
`overrides`, `evaluators`, `context_patterns`, `webhooks` and `rules` are lists. A length of time is a number of seconds
(of days, for `retention_days`), or text such as `30s`, `5m`, `1h` or `7d`.
`make docs` writes this page from the code.

| Key | Default | |
|---|---|---|
"""
COMMANDS_OPENING = """# Commands

Data goes to stdout, and all else to stderr. A mistake gets one line, and exit status 2. Every command but `demo` takes
`--config FILE` and `--db PATH_OR_URL`. `make docs` writes this page from the code.
"""


def config_reference():
    rows = []
    for path, field in every_key(Config):
        if field.description and ".evaluators.judge." not in path:
            default = "required" if field.is_required() else _spelt(field.default)
            rows.append(f"| `{path}` | {default} | {field.description}{_choices(field)} |\n")
    return CONFIG_OPENING + "".join(rows)


def _choices(field):
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    is_said = all(f"`{choice}`" in field.description for choice in choices)
    return "" if is_said else f" One of {', '.join(f'`{choice}`' for choice in choices)}."


def _spelt(default):
    if isinstance(default, list) and default and isinstance(default[0], Settings):
        default = [getattr(each, "name", None) or each.kind for each in default]
    if default in (None, [], {}) or isinstance(default, dict):
        return ""
    return f"`{json.dumps(to_jsonable_python(default))}`"


def every_command(group=tallygate, words="tallygate"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from (
            every_command(command, f"{words} {name}")
            if isinstance(command, click.Group)
            else [(f"{words} {name}", command)]
        )


def commands_reference():
    sections = []
    for words, command in every_command():
        context = click.Context(command)
        usage = " ".join([words, *command.collect_usage_pieces(context)[1:]])
        about = " ".join(inspect.cleandoc(command.help).partition("\b")[0].split())
        options = [
            record
            for p in command.params
            if p.name not in ("config_file", "db") and (record := p.get_help_record(context))
        ]
        rows = [
            f"| `{flags.replace('|', chr(92) + '|')}` | {text.partition('  [')[0] * (text[:1] != '[')} |\n"
            for flags, text in options
            if flags[0] == "-"
        ]
        sections.append(
            f"\n## `{usage}`\n\n{about}\n" + ("\n| Option | |\n|---|---|\n" + "".join(rows) if rows else "")
        )
    return COMMANDS_OPENING + "".join(sections)


REFERENCES = {"config.md": config_reference, "commands.md": commands_reference}

if __name__ == "__main__":
    for name, write in REFERENCES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
