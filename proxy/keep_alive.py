"""TCP keep-alive. A model can think for minutes in silence, and routers forget a connection that is idle so long."""

import socket
import sys

# The system's default is two hours. Azure's gateways forget a connection after four minutes, and some after one.
_IDLE_SECONDS = 30
_SECONDS_BETWEEN_PROBES = 15
_PROBES = 8
if sys.platform == "darwin":
    _IDLE_OPTION = socket.TCP_KEEPALIVE
else:
    _IDLE_OPTION = socket.TCP_KEEPIDLE


def keep_alive(connection: socket.socket) -> socket.socket:
    """The connections that a listening socket accepts inherit this from it."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, _IDLE_OPTION, _IDLE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _SECONDS_BETWEEN_PROBES)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _PROBES)
    return connection
