"""Ports for servers that cannot be given port 0, or that must come back on the same port."""

import secrets
import socket
from contextlib import suppress

# Below those that the system hands out, or any other test's connection could take one before its server has started.
_PORTS = range(20_000, 32_000)


def free_port():
    for _ in range(100):
        port = secrets.choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no free port was found")
