"""A task's id is the name that the app gave it, or else the id of its first call."""

import hashlib
import re
from functools import lru_cache

_SEPARATOR = "~"
_LONGEST_NAME = 80
_CALL_ID = re.compile(r"[0-9a-f]{30}")


@lru_cache(maxsize=1024)
def named_task(name: str, key: str | None, user: str | None) -> str:
    """The name, with a hash of its owner: two users who both say `run-1` have a task each."""
    could_be_anothers = _SEPARATOR in name or len(name) > _LONGEST_NAME or not is_named(name)
    if key is None and user is None and not could_be_anothers:
        return name
    digest = hashlib.blake2b(repr((name, key, user)).encode(), digest_size=6).hexdigest()
    return f"{name[:_LONGEST_NAME]}{_SEPARATOR}{digest}"


def is_named(task: str) -> bool:
    return not _CALL_ID.fullmatch(task)


def name_in(task: str) -> str:
    """Without its owner's hash."""
    return task.rpartition(_SEPARATOR)[0] or task
