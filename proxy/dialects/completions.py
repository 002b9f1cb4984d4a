"""OpenAI's legacy completions. Replies have the shape of chat's, with text in place of a message."""

from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json


class Completions(Chat):
    name = "completions"
    path_end = "/completions"
    operation = "text_completion"
    prompt_field = "prompt"
    unspoken_by = ("anthropic", "google")
    output_cap_fields = ("max_tokens",)

    def answers_asked_for(self, body: Json) -> int:
        return super().answers_asked_for(body) * self._prompts(body)

    def most_output(self, body: Json, assumed: int) -> int:
        return super().most_output(body, assumed) * self._prompts(body)

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt()
        prompt.add_inputs(body.get("prompt"))
        return prompt

    def _prompts(self, body: Json) -> int:
        """A request may hold a list of prompts, and each gets answers of its own."""
        return max(1, len(self.read_prompt(body).inputs))

    def _read_output(self, choice: Json, reply: Reply) -> None:
        reply.add(choice.get("text"), reply.other_output if choice.get("index") else reply.answer)
