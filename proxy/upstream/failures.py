"""Says why an upstream gave no reply, or only part of one."""

import aiohttp
from aiohttp.http import HttpProcessingError

from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.client import why_unreachable
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.upstream.watchdog import UpstreamSilent

UPSTREAM_FAILURES = (aiohttp.ClientError, HttpProcessingError, UpstreamSilent)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


def explain(error: Exception, upstream: Upstream) -> Refusal:
    who = f"upstream {upstream.name!r} at {upstream.base_url.origin()}"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Refusal(504, "upstream_timeout", f"Tallygate could not connect to {who} in time; check its base_url.")
    if isinstance(error, UpstreamSilent):
        return Refusal(504, "upstream_timeout", f"The {who} went silent; if it is only slow, raise its timeouts.")
    if isinstance(error, _NOT_CONNECTED):
        return Refusal(502, "upstream_unreachable", f"Tallygate cannot reach {who}: {why_unreachable(error)}.")
    return Refusal(502, "upstream_disconnected", f"The {who} broke off its reply, or sent one that cannot be decoded.")
