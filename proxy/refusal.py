"""An answer that the proxy gives in the provider's place."""

from collections.abc import Mapping


class Refusal(Exception):
    is_booked = True
    """False for a flood of calls from strangers, which are only counted."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.headers = headers or {}


def overloaded(cause: str) -> Refusal:
    """The proxy is at a limit of its own. Nothing was sent, and the provider is not to blame."""
    message = f"Tallygate cannot take this call just now: {cause}. It was not forwarded; try again."
    return Refusal(503, "proxy_overloaded", message, headers={"Retry-After": "1", "Connection": "close"})


def out_of_files() -> Refusal:
    return overloaded("it has as many connections as its limit on open files allows (`ulimit -n`)")
