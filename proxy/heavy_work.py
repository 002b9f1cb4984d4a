"""Keeps work that grows with a call's text from stalling the other calls."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# Counting this much text takes about a millisecond.
_INLINE_BYTES = 8 << 10


async def off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    if size <= _INLINE_BYTES:
        return work()
    return await asyncio.to_thread(work)


async def off_loop_to_the_end(size: int, work: Callable[[], None]) -> None:
    """For work that must be done even if the call is cancelled. The cancellation waits for it."""
    if size <= _INLINE_BYTES:
        work()
        return
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        raise
