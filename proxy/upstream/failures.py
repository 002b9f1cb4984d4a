"""Says why an upstream gave no reply, or only part of one."""

import errno
import os

import aiohttp
from aiohttp.http import HttpProcessingError

from tallygate.proxy.refusal import Refusal, out_of_files, overloaded
from tallygate.proxy.upstream.aws_signing import CannotSign
from tallygate.proxy.upstream.client import why_unreachable
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.upstream.watchdog import UpstreamSilent

UPSTREAM_FAILURES = (aiohttp.ClientError, HttpProcessingError, UpstreamSilent, CannotSign)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


def explain(error: Exception, upstream: Upstream) -> Refusal:
    if isinstance(error, aiohttp.ClientConnectorError):
        if error.errno in (errno.EMFILE, errno.ENFILE) or _is_out_of_files():
            return out_of_files()
        if error.errno in (errno.ENOBUFS, errno.ENOMEM):
            return overloaded("its machine has no memory for another connection")
    who = f"upstream {upstream.name!r} at {upstream.base_url.origin()}"
    if isinstance(error, CannotSign):
        message = f"Tallygate has no AWS credentials for {who} ({error}); provide them as for the AWS CLI."
        return Refusal(502, "aws_credentials_missing", message)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Refusal(504, "upstream_timeout", f"Tallygate could not connect to {who} in time; check its base_url.")
    if isinstance(error, UpstreamSilent):
        return Refusal(504, "upstream_timeout", f"The {who} went silent; if it is only slow, raise its timeouts.")
    if isinstance(error, _NOT_CONNECTED):
        return Refusal(502, "upstream_unreachable", f"Tallygate cannot reach {who}: {why_unreachable(error)}.")
    return Refusal(502, "upstream_disconnected", f"The {who} broke off its reply, or sent one that cannot be decoded.")


def _is_out_of_files() -> bool:
    """Looking up a host's name also needs a file, and then fails as if there were no such host."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return True
    return False
