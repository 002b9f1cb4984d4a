"""One receiver. Its URL is a secret, so it is known by a digest and named by its place in the list."""

import hashlib
import os
from dataclasses import dataclass

from tallygate.accounting.errors import UserError
from tallygate.alert_settings import AlertSettings, WebhookSettings, webhook_url
from tallygate.alerts.webhooks.styles import STYLES, Style


@dataclass(frozen=True)
class Webhook:
    number: int
    settings: WebhookSettings

    @property
    def name(self) -> str:
        return f"webhook {self.number} ({self.settings.style})"

    @property
    def style(self) -> Style:
        return STYLES[self.settings.style]

    @property
    def identity(self) -> str:
        """Messages that wait for a variable's URL go to the new one when that is replaced."""
        where = self.settings.url_env or self.settings.url
        return hashlib.blake2b(f"{self.settings.style} {where}".encode(), digest_size=12).hexdigest()

    def url(self) -> str:
        try:
            return self.settings.url or webhook_url(_variable(self.settings.url_env or ""))
        except ValueError as error:
            raise UserError(f"has no URL in {self.settings.url_env}; {error}") from None

    def key(self) -> bytes | None:
        if not self.settings.secret_env:
            return None
        try:
            return self.style.key(_variable(self.settings.secret_env))
        except ValueError:
            mend = "write it in base64, after an optional whsec_, as `openssl rand -base64 32` does"
            raise UserError(f"cannot read the secret in {self.settings.secret_env}; {mend}") from None


def webhooks_of(settings: AlertSettings) -> dict[str, Webhook]:
    """By identity, so that one that is listed twice is told once."""
    webhooks = [Webhook(number, each) for number, each in enumerate(settings.webhooks, 1)]
    return {webhook.identity: webhook for webhook in webhooks}


def check_variables(settings: AlertSettings) -> None:
    for webhook in webhooks_of(settings).values():
        try:
            webhook.url()
            webhook.key()
        except UserError as error:
            raise UserError(f"alerts: {webhook.name} {error}") from None


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise UserError(f"needs the variable {name}, which is not set; export it")
    return value
