"""What the alerts' jobs are given by the process that they run in."""

import asyncio
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tallygate.accounting.database.interface import Database
from tallygate.alert_settings import AlertSettings
from tallygate.alerts.webhooks.webhook import Webhook, webhooks_of
from tallygate.config import Config


@dataclass
class Site:
    """Ask it anew at each look, as the config may be replaced."""

    current_config: Callable[[], Config]
    database: Database
    address: str
    """Where the proxy listens, such as `http://127.0.0.1:8400`."""
    _last_settings: AlertSettings = field(default_factory=AlertSettings, init=False)

    @property
    def settings(self) -> AlertSettings:
        """If a reload takes `alerts` out, no rule is left, but the webhooks must still hear that its alerts ended."""
        if settings := self.current_config().alerts:
            self._last_settings = settings
            return settings
        return self._last_settings.model_copy(update={"rules": []})

    @property
    def webhooks(self) -> dict[str, Webhook]:
        return webhooks_of(self.settings)

    @property
    def dashboard(self) -> str:
        return dashboard_of(self.settings, self.address)

    async def until_next_look(self, began: float) -> None:
        """`began` is on the monotonic clock. A reload that shortens the interval need not wait out the old one."""
        while (left := began + self.settings.every - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 1))


def dashboard_of(settings: AlertSettings, address: str) -> str:
    if settings.dashboard_url:
        return settings.dashboard_url.removesuffix("/ui") + "/ui"
    parts = urlsplit(address)
    is_every_address = parts.hostname in (None, "0.0.0.0", "::")
    return f"http://{socket.gethostname()}:{parts.port}/ui" if is_every_address else f"{address}/ui"
