"""The process that draws the pages. It lives for as long as its standard input is open."""

import gc
import os
import pickle
import signal
import sys
import threading
from queue import SimpleQueue
from typing import Any

from tallygate.dashboard.messages import LENGTH, framed
from tallygate.dashboard.site import Site


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = sys.stdout.buffer
    # A stray print must not end up among the replies.
    sys.stdout = sys.stderr
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    config, banner = inbox.get()
    site = Site(config, banner)
    # A page makes many short-lived objects, and few cycles.
    gc.freeze()
    gc.set_threshold(50_000)
    while True:
        reply = framed(site.answer(inbox.get()))
        try:
            replies.write(reply)
            replies.flush()
        except ConnectionError:
            os._exit(0)


def _listen(inbox: SimpleQueue[Any]) -> None:
    """In a thread, so that the parent's death ends this process even in the middle of a long query."""
    try:
        while header := sys.stdin.buffer.read(LENGTH.size):
            [length] = LENGTH.unpack(header)
            inbox.put(pickle.loads(sys.stdin.buffer.read(length)))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
