"""Makes the shape of one call's prompt."""

from zlib import crc32

from tallygate.accounting.call import Call
from tallygate.accounting.prices.cache_rules import cache_rules
from tallygate.accounting.shape import Shape, Toolset
from tallygate.accounting.storable import label, to_json
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.exchange import Request
from tallygate.proxy.shapes import parts, pieces
from tallygate.proxy.upstream.attempt import Attempt

_MOST_TOOLS_NAMED = 512


def examine(attempt: Attempt, call: Call, weight: int) -> tuple[Shape, Toolset | None]:
    request, prompt, model = attempt.request, attempt.prompt, call.model or ""
    contents = [parts.content_of(turn, model) for turn in prompt.turns]
    rules = cache_rules(model)
    can_be_cached = (call.prompt_tokens or 0) >= rules.fewest_tokens
    roles = _roles_of_prefix(prompt) if can_be_cached else []
    opening = [pieces.pieces_of(content) for content in contents[: pieces.opening_length(roles)]]
    # Sizing a text reads all of it, so the opening's sizes come from its pieces.
    sizes = [sum(size for size, _ in message) for message in opening]
    sizes += map(pieces.size_of, contents[len(opening) :])
    shape = Shape(weight, parts.sizes_of(prompt, sizes, request.annotations.documents()))
    if prompt.has_held_history:
        shape.unseen = parts.HISTORY
    elif prompt.has_unseen_parts:
        shape.unseen = parts.UNKNOWN
    # A stored conversation grows, so the same words ask something new each time.
    if not request.dialect.conversation_of(request.body.json or {}):
        shape.request = _request_hash(request)

    tools = [to_json(tool) for tool in prompt.tools]
    toolset = _toolset(prompt, tools)
    if toolset:
        shape.toolset = toolset.id
        shape.sizes[parts.TOOLS] = sum(map(len, tools))

    if can_be_cached:
        all_tools, rest = b"".join(tools), slice(len(opening), len(roles))
        shape.opening = [[(len(all_tools), crc32(all_tools))], *opening] if tools else opening
        shape.marks = pieces.marks_of(roles[rest], contents[rest], sizes[rest])
        was_cached = bool(call.cache_read_tokens or call.cache_write_tokens)
        shape.asks_for_cache = was_cached or (rules.must_ask and request.dialect.asks_for_cache(request.body.raw))
    return shape, toolset


def _roles_of_prefix(prompt: Prompt) -> list[str]:
    roles = [turn.message.role for turn in prompt.turns]
    if prompt.has_held_history:
        # The provider puts what it holds after the instructions, so the other messages are no part of a prefix.
        return roles[:1] if roles[:1] == ["system"] else []
    return roles


def _toolset(prompt: Prompt, definitions: list[bytes]) -> Toolset | None:
    """The same whatever their order."""
    if not definitions:
        return None
    named = sorted(zip((label(tool.name) or "" for tool in prompt.tools), map(len, definitions), strict=True))
    sizes = dict(named[:_MOST_TOOLS_NAMED])
    return Toolset(crc32(to_json(sizes)), sizes)


def _request_hash(request: Request) -> int:
    """Of what the provider gets: the `tallygate` field is no part of that."""
    json, sent = request.body.json or {}, request.body.raw
    if "tallygate" in json:
        sent = to_json(json | {"tallygate": None})
    return crc32(sent) | len(sent) << 32
