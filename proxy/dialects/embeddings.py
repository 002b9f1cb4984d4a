"""OpenAI embeddings."""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_object


class Embeddings(Dialect):
    name = "embeddings"
    path_end = "/embeddings"
    operation = "embeddings"
    prompt_field = "input"
    generates = False
    unread_list = "data"
    known_beside_usage = dict.fromkeys(("billed_units.input_tokens",))

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("truncation") or body.get("truncate_prompt_tokens"))  # Voyage, vLLM

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        prompt.add_inputs(body.get("input"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        if billed := as_object(body.get("meta")).get("billed_units"):  # in Cohere's style
            reply.note_beside_usage("billed_units", billed)

    def read_usage(self, native: Json) -> Usage | None:
        usage = super().read_usage(native)
        if usage and usage.prompt is not None and usage.completion is None:
            usage.completion = 0
        return usage
