"""The proxy's port, which one process can hand to the next without its ever being closed.

A serving proxy offers its listening socket on a Unix socket that only its own user can reach. A newcomer takes a copy,
starts to serve on it, and then says so; only then does the old one stop. SO_REUSEPORT would be less code, but it lets
any two proxies share a port unawares, and it resets the connections that wait on the socket that closes.
"""

import hashlib
import logging
import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tallygate.accounting.errors import UserError
from tallygate.config import Config
from tallygate.service.serving.listener import PortInUse, allow_many_sockets, listen
from tallygate.service.serving.private_folder import make_private

SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_ANSWER = 10
_SERVING = b"!"
_LONGEST_GREETING = 1024
log = logging.getLogger(__name__)


class Port:
    def __init__(self, config: Config, *, take_over: bool) -> None:
        """With `take_over` and no proxy to take it from, the port is opened as usual."""
        self.is_claimed = False
        self._host, self._number = config.listen.host, config.listen.port
        self._marks = _marks_of(config)
        self._offer: socket.socket | None = None
        self._predecessor: socket.socket | None = None
        self._newcomers: list[socket.socket] = []
        taken = self._take() if take_over else None
        try:
            self.listener = taken or listen(self._host, self._number)
        except PortInUse as error:
            hint = "--take-over needs a proxy with this host, user and TMPDIR" if take_over else "see also --take-over"
            raise UserError(f"{error} ({hint})") from error

    def claim(self) -> None:
        """For when this process serves. It lets the one before go, and offers the port to the next."""
        self.is_claimed = True
        if self._number:
            self._make_offer()
        if self._predecessor:
            with self._predecessor, suppress(ConnectionError):
                self._predecessor.send(_SERVING)
            self._predecessor = None

    def is_taken_over(self) -> bool:
        """Also answers newcomers, so ask often. It never waits."""
        if self._offer:
            with suppress(OSError):
                self._greet(self._offer.accept()[0])
            # Someone has emptied the temporary folder, unless a newcomer is just putting its own offer there.
            if not self._newcomers and not os.path.exists(self._offer.getsockname()):
                self._offer.close()
                self._offer = None
                self._make_offer()
        if not any(self._says_it_serves(newcomer) for newcomer in list(self._newcomers)):
            return False
        log.info("another proxy has taken over the port")
        return True

    def keep_only_listener(self) -> None:
        for each in filter(None, [self._offer, self._predecessor, *self._newcomers]):
            each.close()

    def close(self) -> None:
        """The offer's file stays, since it may be a newcomer's by now. The next proxy on this port replaces it."""
        self.keep_only_listener()
        self.listener.close()

    def _take(self) -> socket.socket | None:
        where = f"the proxy on port {self._number}"
        with ExitStack() as unless_taken:
            predecessor = unless_taken.enter_context(socket.socket(socket.AF_UNIX))
            predecessor.settimeout(_SECONDS_TO_ANSWER)
            try:
                predecessor.connect(str(self._offer_path()))
                marks, descriptors, _, _ = socket.recv_fds(predecessor, _LONGEST_GREETING, 1)
            except (FileNotFoundError, ConnectionError):
                return None
            except OSError as error:
                raise UserError(f"cannot take over from {where}: {error}; stop it, and start this one") from error
            if not descriptors:  # it was stopping
                return None
            listener = unless_taken.enter_context(socket.socket(fileno=descriptors[0]))
            if not set(marks.split()) & set(self._marks):
                raise UserError(f"{where} has another config file and another ledger; stop it, or pass --port")
            unless_taken.pop_all()
        allow_many_sockets()
        listener.set_inheritable(False)
        self._predecessor = predecessor
        return listener

    def _make_offer(self) -> None:
        try:
            path = self._offer_path()
            path.unlink(missing_ok=True)
            self._offer = socket.create_server(str(path), family=socket.AF_UNIX)
            self._offer.setblocking(False)
        except OSError as error:
            log.warning("no later proxy can take over this port: %s; set TMPDIR to a folder of your own", error)

    def _greet(self, newcomer: socket.socket) -> None:
        self._newcomers.append(newcomer)
        newcomer.setblocking(False)
        socket.send_fds(newcomer, [b" ".join(self._marks)], [self.listener.fileno()])

    def _says_it_serves(self, newcomer: socket.socket) -> bool:
        try:
            said = newcomer.recv(1)
        except BlockingIOError:
            return False
        except OSError:
            said = b""
        newcomer.close()
        self._newcomers.remove(newcomer)
        if said != _SERVING:
            log.warning("another proxy asked for the port and did not start, so this one goes on")
        return said == _SERVING

    def _offer_path(self) -> Path:
        folder = Path(tempfile.gettempdir(), f"tallygate-ports-{os.getuid()}")
        make_private(folder)
        return folder / f"{self._number}-{_digest(self._host)[:8].decode()}"


def _marks_of(config: Config) -> list[bytes]:
    """Two proxies are related if they share one of these. An upgrade may change the other."""
    ledger = config.database if "://" in config.database else Path(config.database_location).resolve()
    return [_digest(str(mark)) for mark in (ledger, config.file and config.file.resolve()) if mark]


def _digest(text: str) -> bytes:
    return hashlib.sha256(os.fsencode(text)).hexdigest().encode()
