"""What a call shows of its place in a conversation. It is all hashes, and goes with the call through the journal."""

from msgspec import Struct


class Link(Struct, frozen=True, array_like=True, gc=False):
    """Names a reply. The call that got the reply and a later request that quotes it work out the same link."""

    reply: int
    context: int = 0
    """Of the turns before the reply. It differs where the app has trimmed or rewritten them."""


class Clues(Struct, array_like=True, gc=False):
    follows: tuple[Link, ...] = ()
    """The ways in which the request may name the reply that it carries on from, the likeliest first."""
    offers: Link | None = None
    """Its own reply, as a later history would quote it."""
    alias: int | None = None
    """Its own reply, by another name, such as the id under which the provider keeps it."""
    asked: tuple[int, ...] = ()
    """Each tool call in its reply, with the arguments."""
    got: tuple[int, ...] = ()
    """Each tool result that is new in its request, in the order of the `asked` that it answers."""
    setting: int = 0
    """Of its tags and system prompt. It tells apart conversations that are otherwise the same."""
    heard: int | None = None
    """Of the user's words, if any came with those results."""
