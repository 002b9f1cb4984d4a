"""Reads the config again for a running process, and says what of it can be used."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from operator import attrgetter

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.config import Config, load_again
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.loopback import is_loopback

_NEED_RESTART = ("listen.host", "listen.port", "listen.workers", "database", "journal_dir")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edition:
    """The last good config, and what became of the latest try at reloading."""

    config: Config
    reloads: int = 0
    needs_restart: tuple[str, ...] = ()
    """The keys that differ in the file, and still have their old values in `config`."""
    error: str | None = None

    def read_again(self) -> "Edition":
        """Raises UserError."""
        written = load_again(self.config)
        changed = tuple(key for key in _NEED_RESTART if attrgetter(key)(written) != attrgetter(key)(self.config))
        config = written
        for key in changed:
            config = config.with_value(key, attrgetter(key)(self.config))
        if changed:
            log.warning("a change to %s needs a restart; until then the old value holds", ", ".join(changed))
        return Edition(config, self.reloads + 1, changed)

    def after_refusing(self, fault: Exception) -> "Edition":
        """Any fault counts, since building a config runs users' own evaluators."""
        words = str(fault) if isinstance(fault, UserError) else f"{type(fault).__name__}: {fault}"
        error = " ".join(words.split())
        log.error("not reloaded, so the old config goes on: %s", error)
        return replace(self, error=error)


def refuse_to_serve_strangers(config: Config, running: Config | None = None) -> None:
    # Keys are never deleted, so a config that has passed need not wait for the database again.
    if not _needs_own_keys(config) or (running and _needs_own_keys(running)):
        return
    with closing(open_database(config.database_location)) as database:
        if not KeyStore(database).by_hash():
            raise UserError(
                f"on {config.listen.host or 'every address'} anyone who can reach the port could spend your provider's "
                "key; run `tallygate keys create NAME` first, or set listen.let_anyone_spend_my_keys: true"
            )


def _needs_own_keys(config: Config) -> bool:
    holds_provider_key = any(upstream.holds_credentials for upstream in config.upstreams.values())
    return holds_provider_key and not is_loopback(config.listen.host) and not config.listen.let_anyone_spend_my_keys
