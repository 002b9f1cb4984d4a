"""OpenAI embeddings."""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.wire_json import Json


class Embeddings(Dialect):
    name = "embeddings"
    path_end = "/embeddings"
    operation = "embeddings"
    prompt_field = "input"
    generates = False
    unread_list = "data"

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("truncation") or body.get("truncate_prompt_tokens"))  # Voyage, vLLM

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        prompt.add_inputs(body.get("input"))
        return prompt

    def read_usage(self, native: Json) -> Usage | None:
        usage = super().read_usage(native)
        if usage and usage.prompt is not None and usage.completion is None:
            usage.completion = 0
        return usage
