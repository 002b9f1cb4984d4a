"""Gemini's `generateContent` and `streamGenerateContent`."""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.framing.json_array import EventsOrArray
from tallygate.proxy.dialects.gemini import candidates
from tallygate.proxy.dialects.gemini.api import MeteredGemini, field, is_vertex_host, method_of_model
from tallygate.proxy.dialects.gemini.contents import listed, read_content, read_tools, texts_of
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_count, as_text, compact

_WHOLE, _STREAMED = "generateContent", "streamGenerateContent"
_OPTIONS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
_TOOLS_WITH_STORES = ("fileSearch", "retrieval")


class GeminiGenerating(MeteredGemini):
    operation = "generate_content"
    prompt_field = "contents"
    framing = EventsOrArray()
    clients_drop_tool_ids = True

    def match(self, method: str, path: str) -> PathFacts | None:
        found = method_of_model(method, path)
        if found is None or found[0] not in (_WHOLE, _STREAMED):
            return None
        return found[1]._replace(streams=found[0] == _STREAMED)

    def own_call(self, body: Json, host: str, earlier_path: str | None) -> tuple[str, Json]:
        """Vertex needs the project and location of the earlier call, unless it is asked with an API key."""
        path = self.match("POST", (earlier_path or "").replace(_STREAMED, _WHOLE))
        if path is None or not self.may_be_served_at(None, host, path):
            models = "/v1/publishers/google/models" if is_vertex_host(host) else "/v1beta/models"
            path = PathFacts(f"{models}/any:{_WHOLE}")
        without_model = {name: value for name, value in body.items() if name != "model"}
        return self.path_for_model(path, as_text(body.get("model"))).rest, without_model

    def fields_for_messages(self, messages: str | list[Json]) -> Json:
        fields: Json = {"contents": []}
        for message in listed(messages):
            parts = message.get("parts") or [{"text": compact(message.get("content"))}]
            if message.get("role") in ("system", "developer"):
                fields.setdefault("systemInstruction", {"parts": []})["parts"] += listed(parts)
            else:
                role = "model" if message.get("role") in ("assistant", "model") else "user"
                fields["contents"].append({"role": role, "parts": parts})
        return fields

    def builds_on_stored(self, body: Json) -> bool:
        parts = (part for content in listed(body.get("contents")) for part in listed(content.get("parts")))
        return (
            bool(field(body, "cachedContent"))
            or any(field(tool, name) for tool in listed(body.get("tools")) for name in _TOOLS_WITH_STORES)
            or any(map(_has_file, parts))
        )

    def has_effects(self, body: Json) -> bool:
        return bool(body.get("store")) or any(field(tool, "mcpServers") for tool in listed(body.get("tools")))

    def asks_for_stream(self, body: Json) -> bool:
        return False

    def output_cap(self, body: Json) -> int | None:
        return as_count(field(field(body, "generationConfig"), "maxOutputTokens")) or None

    def answers_asked_for(self, body: Json) -> int:
        return as_count(field(field(body, "generationConfig"), "candidateCount")) or 1

    def most_output(self, body: Json, assumed: int) -> int:
        return (self.output_cap(body) or assumed) * self.answers_asked_for(body)

    def sampling_options(self, body: Json) -> Json:
        config = field(body, "generationConfig")
        return {name: field(config, theirs) for name, theirs in _OPTIONS.items()}

    def system_opening(self, body: Json) -> str:
        return next(iter(texts_of(field(body, "systemInstruction"))), "")

    def system_text(self, body: Json) -> str:
        return "\n".join(texts_of(field(body, "systemInstruction")))

    def first_words(self, body: Json) -> str:
        contents = body.get("contents")
        first = contents[0] if type(contents) is list and contents else contents
        return "\n".join(texts_of(first))

    def read_prompt(self, body: Json) -> Prompt:
        is_cached = bool(field(body, "cachedContent"))
        prompt = Prompt(has_unseen_parts=is_cached, has_held_history=is_cached)
        contents = body.get("contents")
        if type(contents) is dict:
            read_content(contents, None, prompt)
        for position, content in prompt.numbered(contents):
            read_content(content, position, prompt)
        prompt.begin_with(self.system_text(body))
        read_tools(body.get("tools"), prompt)
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        candidates.read_candidates(body, reply)

    def read_event(self, event: Json, reply: Reply) -> bool:
        """Each event's counts are running totals. Thoughts and tools may be missing from all but the last."""
        earlier = reply.native_usage
        self.read_reply(event, reply)
        if reply.native_usage is not earlier:
            reply.usage_is_final = reply.is_finished
        return False

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        usage = super().usage_of(reply, path, body)
        if usage and reply.seen_units:
            candidates.settle_units(usage, reply, reply.model or path, body)
        return usage


def _has_file(part: Json) -> bool:
    """A tool's result has parts of its own."""
    results = listed(field(field(part, "functionResponse"), "parts"))
    return any(field(each, "fileData") for each in (part, *results))
