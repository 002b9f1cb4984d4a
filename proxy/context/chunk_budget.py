"""How many retrieved chunks fit in a window."""


def max_chunks(window: int, reserve: int, system: int, chunk: int) -> int:
    """All in tokens: the window, the room kept for the answer, the fixed part of the prompt, and one chunk."""
    if chunk <= 0 or min(window, reserve, system) < 0:
        raise ValueError("a chunk must have at least one token, and no size may be negative")
    return max(0, (window - reserve - system) // chunk)
