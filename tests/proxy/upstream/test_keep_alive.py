import os
from pathlib import Path

from tests.support import replies
from tests.support.process import eventually

KEEP_ALIVE_TIMER = "02"


def seconds_to_next_probe(own_port, peer_port):
    """From Linux's table of connections. None while another timer runs, or none."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, own, peer, _, _, timer, *_ = line.split()
        kind, _, ticks = timer.partition(":")
        if (int(own[-4:], 16), int(peer[-4:], 16), kind) == (own_port, peer_port, KEEP_ALIVE_TIMER):
            return int(ticks, 16) / os.sysconf("SC_CLK_TCK")
    return None


def test_both_connections_of_a_silent_call_are_probed_within_half_a_minute(proxy, provider):
    provider.script = replies.chat_stream("Let me think", 60, "Done")
    with proxy.open_stream() as reply:
        clients_port = reply.extensions["network_stream"].get_extra_info("client_addr")[1]
        assert eventually(lambda: seconds_to_next_probe(proxy.port, clients_port)) <= 30
        assert eventually(lambda: seconds_to_next_probe(provider.last.peer[1], provider.port)) <= 30
