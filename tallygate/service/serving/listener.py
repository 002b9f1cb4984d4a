"""Opens the port."""

import errno
import resource
import socket
from contextlib import suppress

from tallygate.accounting.errors import UserError


class PortInUse(UserError):
    pass


def allow_many_sockets() -> None:
    # Each call holds two sockets, and the usual soft limit is 1,024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard == resource.RLIM_INFINITY else hard, hard))


def listen(host: str, port: int) -> socket.socket:
    allow_many_sockets()
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUse(f"port {port} on {host} is already in use; stop what holds it, or pass --port") from error
        cause = (error.strerror or "").partition(" (")[0]
        raise UserError(f"cannot listen on {host}:{port}: {cause}; check --host and --port") from error


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
