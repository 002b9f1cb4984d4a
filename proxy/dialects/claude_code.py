"""What Claude Code puts into a request. Routers carry it over into other APIs."""

import re

from tallygate.accounting.storable import label
from tallygate.proxy import wire_json

_BILLING_LINE = "x-anthropic-billing-header:"
_OLDER_USER_ID = re.compile(r"user_(?P<device>[0-9a-f]+)_account_(?P<account>[\w-]*)_session_(?P<session>[\w-]+)")


def user_and_session(user_id: object) -> tuple[str | None, str | None]:
    """It packs both into the user's id, which so differs in each session. Any other id is a user's as it stands."""
    if type(user_id) is not str:
        return None, None
    if user_id.startswith("{"):
        fields = wire_json.parse_reply(user_id.encode(errors="replace")) or {}
        user = label(fields.get("account_uuid")) or label(fields.get("device_id"))
        return user or label(user_id), label(fields.get("session_id"))
    if older := _OLDER_USER_ID.fullmatch(user_id):
        return label(older["account"] or older["device"]), label(older["session"])
    return label(user_id), None


def without_billing_line(text: str) -> str:
    """Its system prompt opens with a line that differs between conversations, and that the model never sees."""
    return text.partition("\n")[2].lstrip() if text.startswith(_BILLING_LINE) else text
