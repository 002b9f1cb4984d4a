"""What every dialect offers. The defaults are OpenAI's habits."""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage import openai_usage
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "insufficient_quota"}


class Dialect:
    name: str
    path_end: str
    operation: str
    """Its `gen_ai.operation.name`."""
    prompt_field: str | None = None
    output_cap_fields: tuple[str, ...] = ()
    generates = True
    takes_usage_option = False

    def output_cap(self, body: Json) -> int | None:
        for name in self.output_cap_fields:
            if cap := as_count(body.get(name)):
                return cap
        return None

    def system_opening(self, body: Json) -> str:
        return ""

    def server_trims(self, body: Json) -> bool:
        """Whether the request asks the provider to shorten a prompt that is too long."""
        return False

    def read_prompt(self, body: Json) -> Prompt:
        return Prompt(has_unseen_parts=True)

    def read_reply(self, body: Json, reply: Reply) -> None:
        reply.identify(body)
        reply.set_usage(body.get("usage"))
        if error := body.get("error"):
            reply.fail(error)

    def read_event(self, event: Json, reply: Reply) -> bool:
        """Returns whether the event carries usage and nothing else."""
        self.read_reply(event, reply)
        return False

    def read_plain_delta(self, event: bytes, reply: Reply) -> bool:
        """A short cut for the commonest event. Returns False, having done nothing, if `event` is any other."""
        return False

    def read_usage(self, native: Json) -> Usage | None:
        return openai_usage(native)

    def word_error(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"error": {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.code}}
