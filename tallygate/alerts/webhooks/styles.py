"""What each kind of receiver is sent, how that is signed, and how its reply is read. Nothing here does I/O."""

import base64
import hmac
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec

from tallygate.accounting.record import Record
from tallygate.accounting.storable import to_json
from tallygate.alerts.webhooks.chat_text import chat_text, with_entities, without_markdown


class Post(NamedTuple):
    body: bytes
    headers: Mapping[str, str] = {}
    query: Mapping[str, str] = {}


class Style:
    pause = 0.0
    """Seconds between two messages, to stay under the receiver's rate limit."""

    def key(self, secret: str) -> bytes:
        return secret.encode()

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        raise NotImplementedError

    def complaint(self, reply: bytes) -> str | None:
        """What a reply with a status of success says went wrong. It never quotes the reply, which may echo the URL."""
        return None


class Json(Style):
    """With the headers of the Standard Webhooks specification."""

    def key(self, secret: str) -> bytes:
        encoded = secret.removeprefix("whsec_")
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if not key:
            raise ValueError("the secret is empty")
        return key

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        body = to_json(message)
        message_id, timestamp = f"{message['id']}-{message['state']}", str(int(now))
        headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
        if key:
            headers["webhook-signature"] = standard_signature(key, message_id, timestamp, body)
        return Post(body, headers)


class Slack(Style):
    pause = 1.0

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        text = chat_text(message, 3000, with_entities, link=lambda url: url.replace("&", "&amp;"))
        return Post(to_json({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}))


class Discord(Style):
    pause = 0.5

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        # In angle brackets, a link is neither read as Markdown nor previewed.
        text = chat_text(message, 2000, without_markdown, link=lambda url: f"<{url}>")
        # Without `wait`, a message that is lost gets no error.
        return Post(to_json({"content": text, "allowed_mentions": {"parse": []}}), query={"wait": "true"})


class _AnswersWithACode(Style):
    """These answer 200 whatever happens."""

    code_field = "errcode"
    mends: ClassVar[dict[int, str]] = {}

    def complaint(self, reply: bytes) -> str | None:
        code = json_field(reply, self.code_field)
        if type(code) is not int:
            return f"answered with no `{self.code_field}`; check its URL and `style`"
        if code == 0:
            return None
        return f"answered with {self.code_field} {code}; {self.mends.get(code, 'check its URL and its settings')}"


class Feishu(_AnswersWithACode):
    pause = 0.7
    code_field = "code"
    mends: ClassVar = {
        19021: "check `secret_env`, and this machine's clock",
        19022: "allow this machine's IP address",
        19024: "make Tallygate one of the bot's keywords",
        11232: "it has had too many messages",
    }

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        body: Record = {"msg_type": "text", "content": {"text": chat_text(message, 8000)}}
        if key:
            timestamp = str(int(now))
            body |= {"timestamp": timestamp, "sign": _signature(f"{timestamp}\n".encode() + key, b"")}
        return Post(to_json(body))


class WeCom(_AnswersWithACode):
    # Twenty a minute.
    pause = 3.5

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        return Post(to_json({"msgtype": "text", "text": {"content": chat_text(message, 2048)}}))


class DingTalk(WeCom):
    mends: ClassVar = {310000: "check `secret_env`, the allowed IP addresses, and that Tallygate is a keyword"}

    def post(self, message: Record, key: bytes | None, now: float) -> Post:
        unsigned = super().post(message, None, now)
        if not key:
            return unsigned
        timestamp = str(int(now * 1000))
        sign = _signature(key, f"{timestamp}\n".encode() + key)
        return unsigned._replace(query={"timestamp": timestamp, "sign": sign})


STYLES: dict[str, Style] = {
    "json": Json(),
    "slack": Slack(),
    "feishu": Feishu(),
    "dingtalk": DingTalk(),
    "wecom": WeCom(),
    "discord": Discord(),
}


def standard_signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    return "v1," + _signature(key, f"{message_id}.{timestamp}.".encode() + body)


def json_field(reply: bytes, name: str) -> Any:
    try:
        return msgspec.json.decode(reply, type=dict).get(name)
    except (ValueError, RecursionError):
        return None


def _signature(key: bytes, signed: bytes) -> str:
    return base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
