"""Past a trickle, calls that are turned away are only counted, so that strangers cannot fill the disk."""

import time

_BOOKED_AT_ONCE = 100
_SECONDS_TO_EARN_ONE_MORE = 60


class Strangers:
    def __init__(self) -> None:
        self.unbooked = 0
        self._room: dict[str | None, tuple[float, float]] = {}
        """For each revoked or expired key, and for all unknown ones: how many more to book, and since when."""

    def may_book(self, key_name: str | None) -> bool:
        now = time.monotonic()
        room, counted_at = self._room.get(key_name, (_BOOKED_AT_ONCE, now))
        room = min(_BOOKED_AT_ONCE, room + (now - counted_at) / _SECONDS_TO_EARN_ONE_MORE)
        has_room = room >= 1
        if has_room:
            room -= 1
        else:
            self.unbooked += 1
        self._room[key_name] = (room, now)
        return has_room
