"""Checks each part of an installation, and says how to mend it."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import aiohttp

from tallygate.accounting import timestamps
from tallygate.accounting.archive.locating import draft_of, located
from tallygate.accounting.call import Call
from tallygate.accounting.database import schema
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import (
    DatabaseDamaged,
    DatabaseUnavailable,
    StatementRefused,
    explain_refusal,
)
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import segments_of, try_lock
from tallygate.accounting.ledger.archive_store import ArchiveFile
from tallygate.accounting.reports import figures
from tallygate.accounting.transcript import Document, Expectations
from tallygate.alert_settings import AlertSettings
from tallygate.alerts.webhooks.webhook import check_variables
from tallygate.config import Config
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.panel import Seat
from tallygate.proxy.context import vocabulary
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.aws_signing import CannotSign
from tallygate.proxy.upstream.client import why_unreachable
from tallygate.proxy.upstream.credentials import read_key
from tallygate.proxy.upstream.key_guard import check_held_key
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.service import credentials
from tallygate.service.evaluation.judges import seat_evaluators
from tallygate.service.gateway import Gateway

_OLD_TABLE_DAYS = 60
_EASY_CASE = EvaluationRequest(
    user_text="When does the shop open?",
    documents=[Document(id="hours", text="The shop opens at nine.")],
    response="The shop opens at nine [hours#1].",
    expectations=Expectations(reference="At nine."),
)


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    mend: str = ""


async def examine(config: Config) -> list[Finding]:
    gateway = Gateway(config, require_keys=False)
    findings = [_config(gateway), _database(config)]
    if findings[-1].status == "ok":
        findings += _archive(config)
    findings += [*_journal(config), _vocabulary(), _price_table(gateway)]
    findings += await asyncio.gather(*map(_upstream, gateway.runtime.upstreams.by_name.values()))
    findings += _fallbacks_under_caps(gateway)
    findings += await _judges(gateway)
    findings += _alerts(config)
    await gateway.runtime.upstreams.close()
    keys = credentials.keys_set()
    named = [", ".join(name for name in keys if keys[name] is state) or "none" for state in (True, False)]
    servers = await credentials.local_servers(config.local_servers)
    answering = ", ".join(f"{address} answers" for address in servers)
    silent = f"none answers at {', '.join(config.local_servers)}" if config.local_servers else "none is looked for"
    return [
        *findings,
        Finding("keys", "ok", f"set: {named[0]}; not set: {named[1]}"),
        Finding("local server", "ok", answering or silent),
    ]


def _config(gateway: Gateway) -> Finding:
    if unknown := gateway.runtime.prices.unknown_aliases(gateway.config):
        detail = f"same_as names {', '.join(unknown)}, with no price or window"
        return Finding("config", "warning", detail, "check its spelling, and the upstream's `provider`")
    return Finding("config", "ok", str(gateway.config.file or "built-in defaults"))


def _database(config: Config) -> Finding:
    location = config.database_location
    if "://" not in location and not Path(location).exists():
        folder = next(parent for parent in Path(location).parents if parent.exists())
        if folder.is_dir() and os.access(folder, os.W_OK):
            return Finding("database", "ok", f"{location} will be made by `tallygate serve`")
        return Finding("database", "failed", f"{folder} is no folder that can be written", "set `database`")
    try:
        database = open_database(location)
        if damaged := schema.damage(database):
            detail = f"tables of {database.name} were changed or dropped: {', '.join(damaged)}"
            return Finding("database", "failed", detail, "undo the change, or restore the ledger from a backup")
        with database.transaction():
            # It adds no row, and is still refused where the database is read-only.
            database.execute("INSERT INTO calls (id) SELECT id FROM calls WHERE 1 = 0")
        return Finding("database", "ok", f"{database.name} can be written")
    except UserError as error:
        return _failure("database", error)
    except DatabaseDamaged as error:
        return _failure("database", UserError(str(error)))
    except DatabaseUnavailable as error:
        mend = "stop the program that holds it, free some disk space, or allow writing to it"
        return Finding("database", "failed", str(error), mend)
    except StatementRefused as error:
        return _failure("database", UserError(explain_refusal(error)))


def _archive(config: Config) -> Iterator[Finding]:
    """It only looks for the files: reading them is for `tallygate archive --verify`."""
    location = config.database_location
    if "://" not in location and not Path(location).exists():
        return
    with closing(open_database(location)) as database:
        # A file with no calls is the start of a run that was stopped, and may never have been written.
        files = [file for file in located(database, config.archive_path) if file.calls]
    missing = [file for file in files if not _is_there(file)]
    if missing:
        calls = figures.plural(sum(file.calls for file in missing), "call")
        detail = f"cannot find {len(missing):,} of {figures.plural(len(files), 'file')}, with {calls}"
        mend = f"put each back where it was written, or in {config.archive_path}; `tallygate archive --list` names them"
        yield Finding("archive", "warning", f"{detail}, such as {missing[0].path}", mend)
    if unfinished := [file for file in files if not file.is_finished and _is_there(file)]:
        detail = f"a run left {figures.plural(len(unfinished), 'file')} unfinished"
        yield Finding("archive", "warning", detail, "run `tallygate archive --before T` again")
    if files and not missing and not unfinished:
        found = figures.plural(len(files), "file")
        yield Finding("archive", "ok", f"found its {found}; `tallygate archive --verify` looks for damage")


def _is_there(file: ArchiveFile) -> bool:
    return os.path.exists(file.path) or (not file.is_finished and os.path.exists(draft_of(file.path)))


def _journal(config: Config) -> Iterator[Finding]:
    for lock_path in config.journal_path.glob("*.lock"):
        if (lock := try_lock(lock_path)) is not None:
            os.close(lock)
            if segments_of(lock_path):
                yield Finding("journal", "warning", "a process left calls unbooked", "start `tallygate serve`")
                break
    if (refused := config.journal_path / "refused.jsonl").exists():
        yield Finding("journal", "warning", "the database refused some calls", f"they are in {refused}")


def _vocabulary() -> Finding:
    path = vocabulary.cache_path(vocabulary.DEFAULT)
    if vocabulary.is_on_disk(vocabulary.DEFAULT):
        return Finding("vocabulary", "ok", f"{vocabulary.DEFAULT} is in {path.parent}")
    mend = f"`tallygate serve` downloads it; with no network, copy it to {path}, or set TIKTOKEN_CACHE_DIR"
    state = "cannot be read" if path.exists() else "is missing"
    return Finding("vocabulary", "warning", f"{vocabulary.DEFAULT} {state}, so token estimates are rough", mend)


def _price_table(gateway: Gateway) -> Finding:
    table = gateway.runtime.prices.table
    days = (datetime.now(UTC) - table.obtained_at).days
    detail = f"{table.version}, obtained {days} days ago"
    if days > _OLD_TABLE_DAYS:
        return Finding("price table", "warning", detail, "run `tallygate prices update`")
    return Finding("price table", "ok", detail)


async def _upstream(upstream: Upstream) -> Finding:
    check, where = f"upstream {upstream.name}", upstream.base_url.with_query(None)
    try:
        has_key = read_key(upstream.name, upstream.settings, os.environ) is not None
        check_held_key(upstream)
        if upstream.signer:
            await upstream.signer.check()
        status, body = await upstream.model_list()
    except CannotSign as error:
        return Finding(check, "failed", f"there are no AWS credentials ({error})", "provide them as for the AWS CLI")
    except Refusal as refusal:
        cause, _, mend = refusal.message.partition(". ")
        return Finding(check, "failed", cause, mend)
    except UserError as error:
        return _failure(check, error)
    except (aiohttp.ClientError, TimeoutError) as error:
        return _failure(check, UserError(f"{where}: {why_unreachable(error)}"))
    if upstream.provider == "aws":
        return Finding(check, "ok", f"{where} answers; provider aws, which has no free call to try a key on")
    if status in (401, 403) and has_key:
        return Finding(check, "failed", f"{where} refuses the key", f"check {upstream.settings.api_key_env}")
    if status not in (200, 401, 403) or (status == 200 and credentials.model_names(body) is None):
        return Finding(
            check, "warning", f"{where}/models gives {status} and no model list", "check base_url; most end in /v1"
        )
    if upstream.provider is None:
        mend = "set `provider` (`local` if it is free), or give its models prices"
        return Finding(check, "warning", f"{where} answers, and has no known provider", mend)
    return Finding(check, "ok", f"{where} answers; provider {upstream.provider}")


def _fallbacks_under_caps(gateway: Gateway) -> Iterator[Finding]:
    """A cap refuses a model that it cannot price, which would otherwise first show in the provider's bad hour."""
    config, prices = gateway.config, gateway.runtime.prices
    fallbacks = [fallback for upstream in config.upstreams.values() for fallback in upstream.fallback]
    for name, model in dict.fromkeys((each.upstream, each.model) for each in fallbacks if each.model and config.caps):
        now = timestamps.from_datetime(datetime.now(UTC))
        call = Call("", now, upstream=name, provider=prices.providers[name], request_model=model, model=model)
        if prices.pricer.rates(call, 0) is None:
            detail = f"{model} at {name} has no price, so a call under a cap cannot fall back to it"
            yield Finding("fallback", "warning", detail, "give it one under `models` in the config")


def _alerts(config: Config) -> Iterator[Finding]:
    """It posts nothing: that is for `tallygate alerts test`."""
    alerts = config.alerts
    if alerts is None:
        return
    try:
        check_variables(alerts)
    except UserError as error:
        yield _failure("alerts", UserError(str(error).removeprefix("alerts: ")))
        return
    findings = list(_idle_rules(config, alerts))
    if not alerts.webhooks:
        findings.append(Finding("alerts", "warning", "nobody is told of an alert", "add one to `alerts.webhooks`"))
    counts = f"{figures.plural(len(alerts.rules), 'rule')} and {figures.plural(len(alerts.webhooks), 'webhook')}"
    yield from findings or [
        Finding("alerts", "ok", f"{counts}; `tallygate alerts test` sends a message to each webhook")
    ]


def _idle_rules(config: Config, alerts: AlertSettings) -> Iterator[Finding]:
    """Quality rules that no score of this config's can reach."""
    specs = config.evaluation.evaluators if config.evaluation.judges_answers else []
    names = [spec.label or spec.name for spec in specs]
    # A user's own class names its scores itself.
    if any(":" in name for name in names):
        return
    for rule in alerts.rules:
        is_scored = rule.evaluator in names if rule.evaluator else bool(names)
        if rule.kind == "quality" and not is_scored:
            detail = f"the quality rule on {rule.evaluator or 'every evaluator'} has no scores to watch"
            mend = f"`evaluation` runs {', '.join(names) or 'no evaluator'}; add it there, or check its spelling"
            yield Finding("alerts", "warning", detail, mend)


async def _judges(gateway: Gateway) -> list[Finding]:
    if not gateway.config.evaluation.judges_answers:
        return [Finding("judge", "ok", "evaluation is off")]
    try:
        evaluation = gateway.config.evaluation
        # The test question is too easy to be escalated, so a hosted judge behind a local one is asked by itself.
        hosted = seat_evaluators(gateway, evaluation.escalating_all(evaluation.evaluators))
        seats = {seat.judge_name: seat for seat in reversed([*seat_evaluators(gateway), *hosted]) if seat.judge_name}
        if not seats:
            return [Finding("judge", "ok", "the evaluators need no judge")]
        async with gateway:
            return [await _judge(seat) for seat in seats.values()]
    except UserError as error:
        return [_failure("judge", error)]
    except StatementRefused as error:
        return [_failure("judge", UserError(explain_refusal(error)))]


async def _judge(seat: Seat) -> Finding:
    try:
        response = await seat.evaluate(_EASY_CASE)
    except ModelError as error:
        is_capped = "Tallygate's cap" in str(error)
        mend = "raise the cap, or wait for its next period" if is_capped else "check its name and key"
        return Finding("judge", "failed", f"{seat.judge_name} gives {error.status}: {error}", mend)
    if response.verdict == "unscored":
        return Finding(
            "judge", "warning", f"{seat.judge_name} gave no verdict ({response.reason})", "try a stronger model"
        )
    return Finding("judge", "ok", f"{seat.judge_name} answered a test question")


def _failure(check: str, error: UserError) -> Finding:
    cause, _, mend = str(error).partition("; ")
    return Finding(check, "failed", cause, mend)
