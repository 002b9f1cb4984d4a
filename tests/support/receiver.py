"""A server that takes alerts, and answers as each kind of receiver does when all is well."""

from tests.support import replies
from tests.support.process import eventually
from tests.support.provider import Provider

TOKEN = "t0ken-in-the-url"


def accept(seen):
    style = seen.path.split("/")[1]
    if style == "slack":
        return replies.Reply(b"ok", headers={"Content-Type": "text/plain"})
    return replies.whole({"code": 0} if style == "feishu" else {"errcode": 0})


class Receiver(Provider):
    def reset(self):
        super().reset()
        self.script = accept

    def webhook(self, style="json", **keys):
        return {"url": f"{self.origin}/{style}/{TOKEN}", "style": style, **keys}

    def alerts(self, *rules, every=0.1):
        """The config's section."""
        return {"every": every, "webhooks": [self.webhook()], "rules": list(rules)}

    def of(self, style):
        return [seen for seen in self.requests if seen.path.startswith(f"/{style}/")]

    def messages(self, at_least=0):
        eventually(lambda: len(self.of("json")) >= at_least)
        return [seen.json for seen in self.of("json")]

    def states(self, at_least=0):
        return [(message["kind"], message["state"]) for message in self.messages(at_least)]
