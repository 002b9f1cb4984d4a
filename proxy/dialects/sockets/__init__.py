"""The APIs that run over a WebSocket. A `base.Channel` follows one connection, and says where each response is."""

from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.sockets.base import Channel
from tallygate.proxy.dialects.sockets.realtime import RealtimeChannel
from tallygate.proxy.dialects.sockets.responses import ResponsesChannel

_CHANNELS: list[type[Channel]] = [RealtimeChannel, ResponsesChannel]
SOCKET_PATHS = [channel.dialect.path_end for channel in _CHANNELS]


def channel_at(path: PathFacts, query: str) -> Channel | None:
    for channel in _CHANNELS:
        if path.rest.rstrip("/").endswith(channel.dialect.path_end):
            return channel(query)
    return None
