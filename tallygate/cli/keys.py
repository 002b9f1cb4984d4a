"""`tallygate keys`."""

import re
from datetime import UTC, datetime

import click
import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.durations import parse_duration
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection_text import parse_time
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format
from tallygate.config import Config
from tallygate.proxy.access.key_store import Key, KeyStore

_NAME = re.compile(r"\w[\w .@:/-]{0,99}")
_FIELDS = ("name", "models", "tags", "admin", "created_at", "expires_at", "revoked_at", "status", "views")


@click.group("keys")
def command() -> None:
    """Make, list and revoke the proxy's own keys. Once one has been made, every call needs one."""


@command.command("create")
@click.argument("name")
@click.option("--models", multiple=True, metavar="GLOB", help="The models that it may use. Default: all.")
@click.option("--tags", multiple=True, metavar="A=B,C=D", help="Tags on its calls, which its caller cannot override.")
@click.option("--expires", metavar="T", help="A lifetime such as 90d, or the date or time (UTC) at which it ends.")
@click.option("--admin", is_flag=True, help="It may also read /ui and /metrics, whole, whatever its tags.")
@click.option(
    "--view",
    multiple=True,
    metavar="A=B,C=D",
    help="It makes no calls, and sees in /ui only the calls with all of these tags.",
)
@with_config()
def create(
    config: Config,
    name: str,
    models: tuple[str, ...],
    tags: tuple[str, ...],
    expires: str | None,
    admin: bool,
    view: tuple[str, ...],
) -> None:
    """Make a key, and print it this once.

    \b
    tallygate keys create search-prod --models 'gpt-4o*' --tags team=search
    tallygate keys create mei --view team=search
    """
    if not _NAME.fullmatch(name):
        raise UserError("a key's name is up to 100 letters, digits, spaces and . @ : / - _")
    if (models and not _items(models)) or expires == "":
        raise UserError("--models or --expires is empty; give it a value, or leave it out for no limit")
    fixed_tags = _tags(tags, config.limits.tag_length)
    if view and (admin or models or tags):
        raise UserError("a key with --view makes no calls and sees only those tags; drop --admin, --models and --tags")
    viewed_tags = _viewed_tags(view, config.limits.tag_length)
    expires_at = _expiry(expires) if expires else None
    store = KeyStore(open_database(config.database_location))
    is_first = not store.by_hash()
    click.echo(store.create(name, _items(models), fixed_tags, admin, expires_at, viewed_tags))
    if viewed_tags:
        output.note(f"Keep it now: only its hash is stored. It signs in at /ui, and sees {_in_words(viewed_tags)}.")
        if is_first:
            output.note("It is the first key, so from now on every call needs one too: make one for each app.")
        return
    output.note("Keep it now: only its hash is stored. Apps send it in place of the provider's key.")
    if admin and fixed_tags:
        output.note(f"It sees every call in /ui. For a key that sees only these, use --view {_in_words(fixed_tags)}.")
    _note_keyless_upstreams(config)


def _note_keyless_upstreams(config: Config) -> None:
    keyless = [
        label
        for label, upstream in config.upstreams.items()
        if not upstream.holds_credentials and upstream.provider != "local"
    ]
    if keyless:
        output.note(f"It is never passed on, so set api_key_env on upstream {', '.join(keyless)} if that needs a key.")


@command.command("list")
@with_format
@with_config()
def list_keys(config: Config, form: str) -> None:
    """List the keys, without their secrets."""
    keys = KeyStore(existing_ledger(config)).by_hash().values()
    if form != "table":
        records = [msgspec.structs.asdict(key) | {"status": key.status} for key in keys]
        output.print_records(form, _FIELDS, records)
        return
    output.print_table(("name", "models", "tags", "expires", "status"), map(_row, keys), names=(0, 1, 2))


@command.command("revoke")
@click.argument("name")
@with_config()
def revoke(config: Config, name: str) -> None:
    """Revoke a key. Every running proxy refuses it within a second or so."""
    KeyStore(existing_ledger(config)).revoke(name)
    output.note(f"Revoked {name}.")


def _row(key: Key) -> list[str]:
    expiry_date = key.expires_at.partition("T")[0] if key.expires_at else "never"
    if key.views:
        return [f"{key.name} (viewer)", "none", f"sees only {_in_words(key.views)}", expiry_date, key.status]
    return [
        f"{key.name} (admin)" if key.admin else key.name,
        ", ".join(key.models) or "all",
        ", ".join(f"{tag}={value}" for tag, value in key.tags.items()),
        expiry_date,
        key.status,
    ]


def _in_words(tags: dict[str, str]) -> str:
    return ",".join(f"{tag}={value}" for tag, value in tags.items())


def _viewed_tags(lists: tuple[str, ...], longest: int) -> dict[str, str]:
    """`tag:team=search` is how a filter spells the same."""
    items = tuple(item.removeprefix("tag:") for item in _items(lists))
    tags = _tags(items, longest)
    # An unset shell variable must not give a key that can spend.
    if lists and not tags:
        raise UserError("--view is empty; name the tags that the key may see, as in --view team=search")
    if len(tags) < len(items):
        raise UserError("--view names a tag twice; a key sees one value of each tag, so make a key for each")
    return tags


def _tags(lists: tuple[str, ...], longest: int) -> dict[str, str]:
    tags = {}
    for item in _items(lists):
        tag, _, value = item.partition("=")
        if not tag or not value or max(len(tag), len(value)) > longest:
            raise UserError(f"write tags as team=search,env=prod, each part at most {longest} characters")
        tags[tag.strip()] = value.strip()
    return tags


def _items(lists: tuple[str, ...]) -> list[str]:
    """An option may be repeated, and each value may be a list with commas."""
    return [item.strip() for text in lists for item in text.split(",") if item.strip()]


def _expiry(text: str) -> str:
    lifetime = parse_duration(text)
    now = datetime.now(UTC)
    end = parse_time(text) if lifetime is None else now + lifetime
    if end <= now:
        raise UserError(f"--expires {text} is not in the future; write a lifetime such as 90d, or a later date")
    return timestamps.from_datetime(end)
