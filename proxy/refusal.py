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
