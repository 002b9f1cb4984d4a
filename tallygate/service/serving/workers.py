"""The parent of several serving processes: it replaces those that die, and reads the config for all of them."""

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.errors import UserError
from tallygate.service.gateway import Gateway
from tallygate.service.serving.crew import Workers
from tallygate.service.serving.editions import refuse_to_serve_strangers
from tallygate.service.serving.port import SECONDS_BETWEEN_LOOKS, Port
from tallygate.service.serving.reloading import Plan
from tallygate.service.serving.roles import PROXY
from tallygate.service.serving.signals import release_hangups
from tallygate.service.serving.watching import check_alerts

HANDED_OVER = signal.SIGUSR1
"""Tells a worker to stop because another proxy now has the port."""
_SECONDS_BEFORE_REPLACING = 1
log = logging.getLogger(__name__)


@dataclass
class _Child:
    process: BaseProcess
    line: Connection

    @property
    def is_ready(self) -> bool:
        """That is all that a worker ever says. A dead one's line is readable too."""
        return self.line.poll() and self.process.is_alive()


class Parent:
    """It may have no thread and no connection to the database, because workers are forked from it."""

    def __init__(self, plan: Plan, port: Port, work: Callable[[Plan, Workers], None]) -> None:
        self._plan = plan
        self._port = port
        self._work = work
        self._count = plan.edition.config.listen.workers
        self._children: dict[int, _Child] = {}
        self._is_stopping = False
        self._is_asked_to_reload = False

    def run(self) -> None:
        """Until a signal comes, or another proxy takes the port."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note_signal)
        release_hangups()
        with tempfile.TemporaryDirectory(prefix="tallygate-") as folder:
            while not self._is_stopping and not self._port.is_taken_over():
                if self._is_asked_to_reload:
                    self._is_asked_to_reload = False
                    self._reload()
                self._fill_places(Path(folder))
                if not self._port.is_claimed and all(child.is_ready for child in self._children.values()):
                    self._port.claim()
                sentinels = [child.process.sentinel for child in self._children.values()]
                multiprocessing.connection.wait(sentinels, timeout=SECONDS_BETWEEN_LOOKS)
            self._stop(signal.SIGTERM if self._is_stopping else HANDED_OVER)

    def _note_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP:
            self._is_asked_to_reload = True
        else:
            self._is_stopping = True

    def _reload(self) -> None:
        """Workers never read the file, so all have one config, and a new one starts even if the file is bad by then."""
        running = self._plan.edition
        try:
            edition = running.read_again()
            refuse_to_serve_strangers(edition.config, running.config)
            check_alerts(edition.config)
            gateway = Gateway(edition.config)
            self._plan = Plan(edition, gateway, PROXY.seat(gateway))
            gateway.runtime.prices.warn_of_unknown_aliases(edition.config)
        except Exception as fault:
            self._plan = replace(self._plan, edition=running.after_refusing(fault))
        for child in self._children.values():
            with suppress(ConnectionError):
                child.line.send(self._plan.edition)

    def _fill_places(self, folder: Path) -> None:
        for number in range(self._count):
            child = self._children.get(number)
            if child and child.process.is_alive():
                continue
            if child:
                log.error("worker %d ended with status %s; starting another", number, child.process.exitcode)
                child.line.close()
                time.sleep(_SECONDS_BEFORE_REPLACING)
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                crew = Workers(number, self._count, folder, theirs)
                process = multiprocessing.get_context("fork").Process(target=self._be_worker, args=[crew])
                process.start()
            self._children[number] = _Child(process, ours)

    def _be_worker(self, crew: Workers) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # One that is sent to the whole process group reaches the parent too.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if self._is_stopping:  # the signal came between the fork and here
            return
        self._port.keep_only_listener()
        try:
            self._work(self._plan, crew)
        except (UserError, DatabaseUnavailable) as error:
            log.error("worker %d cannot start: %s", crew.number, error)
            sys.exit(1)

    def _stop(self, how: signal.Signals) -> None:
        self._port.close()
        for child in self._children.values():
            if child.process.pid and child.process.is_alive():
                os.kill(child.process.pid, how)
        for child in self._children.values():
            child.process.join()
        # Such a worker dropped calls, or could not stop in time.
        if any(child.process.exitcode == 1 for child in self._children.values()):
            sys.exit(1)
