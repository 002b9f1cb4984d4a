"""What every dialect offers. The defaults are OpenAI's habits."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.allowance import RateLimited
from tallygate.proxy.dialects.framing.base import Framing
from tallygate.proxy.dialects.framing.sse import ServerSentEvents
from tallygate.proxy.dialects.held_ids import DEEPEST_IN_A_PROMPT, ids_named_in
from tallygate.proxy.dialects.paths import PathFacts, openai_style, with_deployment
from tallygate.proxy.dialects.prompt import Prompt, first_words
from tallygate.proxy.dialects.rate_headers import OPENAI_RATE_HEADERS, RateHeaders
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.fields import KnownFields, read_fields
from tallygate.proxy.dialects.usage.openai import openai_usage
from tallygate.proxy.dialects.usage.plain import plain_usage
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "insufficient_quota"}


class Dialect:
    """All that the proxy knows about one API. No code outside `dialects` names one, and none here does I/O."""

    name: str
    """The `api` of its calls in the books."""
    path_end: str
    operation: str
    """Its `gen_ai.operation.name`."""
    prompt_field: str | None = None
    output_cap_fields: tuple[str, ...] = ()
    generates = True
    unread_list: str | None = None
    """The field that holds the bulk of a whole reply, and nothing that is metered. A large one is not parsed."""
    usage_field = "usage"
    """The field of a whole reply that holds its counts."""
    cuts_long_prompts = False
    """The server shortens a prompt that does not fit, and its reply does not say so."""
    stores_replies = False
    """The provider keeps each reply, and later calls may ask for it by its id."""
    clients_drop_tool_ids = False
    """A tool call's id is optional, and a history may quote the call without it."""
    framing: Framing = ServerSentEvents()
    rate_headers: RateHeaders = OPENAI_RATE_HEADERS
    key_header = "authorization"
    key_parameters: tuple[str, ...] = ()
    """The names under which a key may come in the query."""
    required_headers: Mapping[str, str] = {}
    """Every client of this API sends these, so they give it away whatever the path."""
    scope_headers: tuple[str, ...] = ("openai-organization", "openai-project")
    scope_parameters: tuple[str, ...] = ("api-version",)
    """The headers and query parameters of a call that a later look at its work must repeat."""
    own_provider: str | None = None
    """Whose API it is. None for those in OpenAI's style, which nearly every upstream serves."""
    unspoken_by: tuple[str, ...] = ()
    """The providers that are known not to serve it."""
    is_native = False
    """Its paths are its own, and few upstreams serve them, so routing passes over those that surely do not."""

    known_beside_usage: KnownFields = MappingProxyType({})
    """Of the fields that `Reply.identify` notes, those that this API is known to have."""

    # Paths

    def match(self, method: str, path: str) -> PathFacts | None:
        """What the path says, or None if it is not this API's. The proxy's own prefixes are already gone."""
        facts = openai_style(path)
        if facts is None or method != "POST":
            return None
        # The Assistants API has a /threads/ID/messages that is not Anthropic's.
        is_ours = facts.rest.rstrip("/").endswith(self.path_end) and "/threads/" not in facts.rest
        return facts if is_ours else None

    def match_shared(self, method: str, path: str) -> PathFacts | None:
        """For a path such as `/v1/models` that OpenAI's API has too, in a request with this API's key header."""
        return None

    def own_call(self, body: Json, host: str, earlier_path: str | None) -> tuple[str, Json]:
        """The path and body with which Tallygate itself asks that host for a whole reply from `body["model"]`.

        `earlier_path` is that of the call that is being replayed.
        """
        return "/v1" + self.path_end, body

    def path_for_model(self, path: PathFacts, model: str) -> PathFacts:
        """The same path for another model, where the path names one."""
        return with_deployment(path, model) if path.model else path

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        return True

    def is_served_at(self, provider: str | None, base_path: str, models: Sequence[str]) -> bool:
        """Whether an upstream speaks this API in place of OpenAI's."""
        return provider is not None and provider == self.own_provider

    def may_be_spoken_by(self, provider: str | None) -> bool:
        """False only where it is sure. A gateway or a local server may speak any API."""
        return provider not in self.unspoken_by

    def may_be_served_at(self, provider: str | None, host: str, path: PathFacts) -> bool:
        """The same for one path, as a provider may divide its API among several hosts."""
        return self.may_be_spoken_by(provider)

    def key_header_for(self, key: str) -> str:
        return self.key_header

    # Things that the provider keeps

    def ids_used_by(self, body: Json) -> list[str]:
        """Those that a request builds on, such as the file of a new batch."""
        return []

    def builds_on_stored(self, body: Json) -> bool:
        """Whether a request needs something that only its own provider holds, such as a file or an earlier reply."""
        return bool(ids_named_in(body, depth=DEEPEST_IN_A_PROMPT))

    def has_effects(self, body: Json) -> bool:
        """Whether a request has the provider do more than answer: keep something, work on, or call other servers."""
        calls_out = any(tool.get("type") == "mcp" for tool in as_objects(body.get("tools")))
        return calls_out or any(body.get(name) for name in ("store", "background", "container", "mcp_servers"))

    def reply_followed(self, body: Json) -> str | None:
        """The id of the stored reply that a request carries on from."""
        return None

    def conversation_of(self, body: Json) -> str | None:
        """The id of the stored conversation that a request adds to."""
        return None

    def read_ids(self, body: Json, reply: Reply) -> None:
        """For a path that `shows_ids`."""

    def ids_held(self, reply: Reply, path: PathFacts, body: Json) -> tuple[str, ...]:
        """Those that a successful reply shows the provider to hold."""
        return tuple(reply.held_ids or ())

    # Requests

    def model_of(self, body: Json, path: PathFacts) -> str | None:
        return label(body.get("model")) or path.model

    def models_named_in(self, body: Json) -> list[str]:
        """Every model that a body could make the provider use."""
        # Some servers read field names in any letter case.
        named = [value for name, value in body.items() if name.lower() == "model" and value]
        if isinstance(body.get("models"), list):  # OpenRouter's fallbacks
            named += body["models"]
        return [str(model) for model in named if model is not None]

    def fields_for_model(self, body: Json, model: str) -> Json:
        """The fields to set, so that the same request asks another model."""
        return {"model": model} if "model" in body else {}

    def fields_for_messages(self, messages: str | list[Json]) -> Json:
        """The fields of a request that asks a test case, which is a text or has a `role` and `content` in each turn."""
        return {self.prompt_field or "prompt": messages}

    def sampling_options(self, body: Json) -> Json:
        """An object with the request's `temperature`, `top_p` and so on, under OpenAI's names."""
        return body

    def window_asked_for(self, body: Json) -> int | None:
        """Where a request can choose its own context window."""
        return None

    def asks_for_stream(self, body: Json) -> bool:
        return body.get("stream") is True

    def output_cap(self, body: Json) -> int | None:
        for name in self.output_cap_fields:
            if cap := as_count(body.get(name)):
                return cap
        return None

    def answers_asked_for(self, body: Json) -> int:
        return 1

    def most_output(self, body: Json, assumed: int) -> int:
        """The most tokens that the reply may be billed for. `assumed` stands in for a cap that is not given."""
        if body.keys().isdisjoint((*self.output_cap_fields, "n", "best_of")):
            return assumed
        # Where a request has two caps, servers differ in which they honour.
        cap = max((as_count(body.get(name)) or 0 for name in self.output_cap_fields), default=0)
        return (cap or assumed) * max(1, as_count(body.get("n")) or 0, as_count(body.get("best_of")) or 0)

    def system_opening(self, body: Json) -> str:
        return ""

    def system_text(self, body: Json) -> str:
        """The whole system prompt, where it can be more than its opening text."""
        return self.system_opening(body)

    def first_words(self, body: Json) -> str:
        """What the user said first, found without reading all of a conversation."""
        items = body.get(self.prompt_field or "")
        if self.generates and type(items) is list:
            return first_words(items)
        return items if type(items) is str else next((turn.text for turn in self.read_prompt(body).messages()), "")

    def asks_for_cache(self, raw: bytes) -> bool:
        """Whether a request marks a prefix for the provider's cache. Routers take Anthropic's mark in any API."""
        return b'"cache_control"' in raw

    def lone_question(self, body: Json) -> str | None:
        """A short cut past `read_prompt`, for a conversation of one plain question. For any other it returns None."""
        items = body.get(self.prompt_field or "")
        if type(items) is not list or not 0 < len(items) <= 2 or type(items[0]) is not dict:
            return None
        if len(items) == 2 and items[0].get("role") not in ("system", "developer"):
            return None
        last = as_object(items[-1])
        content = last.get("content")
        return content if type(content) is str and last.get("role") == "user" else None

    def server_trims(self, body: Json) -> bool:
        """Whether the request asks the provider to shorten a prompt that is too long."""
        return False

    def read_prompt(self, body: Json) -> Prompt:
        return Prompt(has_unseen_parts=True)

    def read_items(self, body: Json, items: list[Any]) -> Prompt:
        """Some of the items of the request's own list, without its system prompt and tools."""
        return self.read_prompt({self.prompt_field or "": items})

    def after_trimming(self, body: Json, kept: list[Any]) -> list[Any] | None:
        """The items that trimming keeps, in a form that the API takes. None if it would refuse them."""
        return kept

    def terms_of(self, body: Json) -> tuple[str, ...]:
        """What the request asks for that bears on the price, and that the reply will not repeat."""
        return ()

    def usage_option(self, body: Json) -> Json | None:
        """The fields to set on a request for a stream, where it would otherwise end without its usage."""
        return None

    def refuses_usage_option(self, error: bytes, body: Json) -> bool:
        """Whether this reply is about the fields that `usage_option` added to `body`, and nothing else."""
        return False

    # Replies

    def read_headers(self, headers: Mapping[str, str], reply: Reply) -> None:
        """Comes before the body. Only a native API is asked."""

    def read_reply(self, body: Json, reply: Reply) -> None:
        reply.identify(body)
        reply.set_usage(body.get("usage"))
        if error := body.get("error"):
            reply.fail(error)

    def read_error(self, body: Json | None, reply: Reply) -> None:
        """For a reply with an error status, and for an event that its framing marks as an error."""
        reply.fail((body or {}).get("error") or body)

    def read_event(self, event: Json, reply: Reply) -> bool:
        """Returns whether the event carries usage and nothing else."""
        self.read_reply(event, reply)
        return False

    def read_plain_delta(self, chunk: bytes, reply: Reply) -> bool:
        """A short cut for a chunk that is one whole frame of the commonest kind. For any other it returns False."""
        return False

    def may_end_here(self, reply: Reply) -> bool:
        """Whether a stream that stops now, with no closing event, has said all that it should."""
        return not self.generates or reply.is_finished

    # Usage

    def read_usage(self, native: Json) -> Usage | None:
        """From the usage object alone. Any count in it that has no rule must come back among the `extra_units`."""
        return plain_usage(native) or openai_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        """All that may be billed: the usage object, the fields beside it, and the hosted tools and media."""
        usage = None if reply.native_usage is None else self.read_usage(reply.native_usage)
        return self.with_the_rest(usage, reply)

    def with_the_rest(self, usage: Usage | None, reply: Reply) -> Usage | None:
        if not (reply.beside_usage or reply.seen_units):
            return usage
        units, terms = read_fields(reply.beside_usage or {}, self.known_beside_usage)
        if usage is None and not (units or terms or reply.seen_units):
            return None
        usage = usage or Usage()
        usage.add_units(units)
        usage.add_units(reply.seen_units or {})
        usage.terms += tuple(terms)
        return usage

    # Errors of our own

    def error_headers(self, refusal: Refusal) -> Mapping[str, str]:
        return {}

    def word_error(self, refusal: Refusal) -> Json:
        """One of the proxy's own errors, in the shape that this API's clients expect."""
        usual_type = "api_error" if refusal.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(refusal.status, usual_type)
        if isinstance(refusal, RateLimited):
            kind = refusal.unit
        return {"error": {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.code}}
