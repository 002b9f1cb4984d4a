"""Signs requests to Bedrock with this machine's AWS credentials, through botocore.

A signature covers the host, the path and the body, so a caller's own is of no use to AWS, and ours comes last.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

from tallygate.accounting.errors import UserError
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.client import Outgoing
from tallygate.proxy.upstream.credentials import drop_keys

_SERVICE = "bedrock"
_SIGNED_HEADERS = ("content-type", "x-amz-", "x-amzn-bedrock-")
_OF_CALLERS_SIGNATURE = ("x-amz-date", "x-amz-content-sha256", "x-amz-region-set")
# Threads of their own, so that credentials that are slow to come hold up no other work.
_THREADS = ThreadPoolExecutor(4, "aws-signing")


class CannotSign(Exception):
    """Its message is the kind of the cause. The cause's own words may quote a secret."""


def check_signing(name: str, settings: UpstreamSettings, region: str | None) -> None:
    """Raises UserError. It neither imports botocore nor looks for credentials, as both take time."""
    if not settings.sign_with_aws:
        return
    if find_spec("botocore") is None:
        raise UserError(f"sign_with_aws on upstream {name!r} needs botocore; install Tallygate with its `aws` extra")
    if region is None:
        raise UserError(f"the base_url of upstream {name!r} names no AWS region to sign for; give it a `region`")


class AwsSigner:
    def __init__(self, region: str, profile: str | None) -> None:
        self._region = region
        self._profile = profile
        self._credentials: Any = None
        self._finding = threading.Lock()

    async def sign(self, outgoing: Outgoing, url: str) -> None:
        """Puts our signature in its headers, in place of whatever the caller sent. Raises CannotSign."""
        method, _, _, headers, body = outgoing
        drop_keys(headers)
        for name in _OF_CALLERS_SIGNATURE:
            headers.popall(name, None)
        # Any other header may be changed on the way, by a forward proxy.
        names = {name.lower() for name in headers}
        covered = {name: ",".join(headers.getall(name)) for name in names if name.startswith(_SIGNED_HEADERS)}
        loop = asyncio.get_running_loop()
        headers.update(await loop.run_in_executor(_THREADS, self._signed, method, url, covered, body))

    async def check(self) -> None:
        """Raises CannotSign."""
        await asyncio.get_running_loop().run_in_executor(_THREADS, self._current_credentials)

    def _signed(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest(method, url, headers, body)
        SigV4Auth(self._current_credentials(), _SERVICE, self._region).add_auth(request)
        return dict(request.headers)

    def _current_credentials(self) -> Any:
        """botocore renews those that expire."""
        from botocore.session import Session

        try:
            with self._finding:
                self._credentials = self._credentials or Session(profile=self._profile).get_credentials()
            frozen = self._credentials and self._credentials.get_frozen_credentials()
        except Exception as error:  # each of botocore's many sources fails in its own way
            raise CannotSign(type(error).__name__) from None
        if frozen is None:
            raise CannotSign("none were found")
        return frozen
