"""Posts one message to one webhook. No error quotes the URL, the client's own words or the receiver's."""

import time
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import aiohttp

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.alerts.webhooks.styles import json_field
from tallygate.alerts.webhooks.webhook import Webhook

_TIMEOUT_SECONDS = 10
_MOST_REPLY_BYTES = 64 * 1024
_LONGEST_BACK_OFF = 300
_LONGEST_RETRY_AFTER = 3600


class Failure(NamedTuple):
    words: str
    """What follows the webhook's name in a sentence."""
    was_refused: bool = False
    """The receiver is there, and may take other messages."""
    is_final: bool = False
    retry_after: float = 0

    def pause_after(self, earlier_failures: int) -> float:
        return max(min(2.0 ** min(earlier_failures, 20), _LONGEST_BACK_OFF), self.retry_after)


async def post(webhook: Webhook, message: Record) -> Failure | None:
    try:
        response, reply = await _exchange(webhook, message)
    except UserError as error:
        return Failure(str(error))
    except TimeoutError:
        return Failure(f"did not answer in {_TIMEOUT_SECONDS} s")
    except aiohttp.ClientSSLError:
        return Failure("has a certificate that was refused; for a private authority, set SSL_CERT_FILE")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return Failure(f"cannot be reached ({type(error).__name__}); check its URL")
    status = response.status
    if 200 <= status < 300:
        complaint = webhook.style.complaint(reply)
        return Failure(complaint, was_refused=True) if complaint else None
    is_busy = status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS
    return Failure(
        f"answered {status}" if is_busy else f"answered {status}; check its URL and `style`",
        was_refused=not is_busy,
        is_final=status == HTTPStatus.GONE,
        retry_after=_retry_after(response, reply),
    )


async def _exchange(webhook: Webhook, message: Record) -> tuple[aiohttp.ClientResponse, bytes]:
    url = webhook.url()
    body, headers, query = webhook.style.post(message, webhook.key(), time.time())
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_SECONDS)) as session,
        session.post(
            url,
            params=query,
            data=body,
            headers={"Content-Type": "application/json; charset=utf-8", "User-Agent": "tallygate", **headers},
            proxy=webhook.settings.http_proxy,
            # A redirect would take the message, and its signature, to a host that nobody named.
            allow_redirects=False,
        ) as response,
    ):
        reply = b""
        while piece := await response.content.read(_MOST_REPLY_BYTES - len(reply)):
            reply += piece
        return response, reply


def _retry_after(response: aiohttp.ClientResponse, reply: bytes) -> float:
    for stated in (response.headers.get("Retry-After"), json_field(reply, "retry_after")):
        with suppress(TypeError, ValueError, OverflowError):
            if stated and float(stated) > 0:
                return min(float(stated), _LONGEST_RETRY_AFTER)
    return 0
