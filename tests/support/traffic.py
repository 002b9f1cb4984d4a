"""Steady calls from several threads, for tests in which none may fail."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from tests.support.process import HELLO


@contextmanager
def steady_calls(url):
    """Whole and streamed, on kept and on new connections, with no retries. Gives the replies' list as it grows."""
    replies, done = [], threading.Event()

    def keep_calling(streams, connection):
        body = {"model": "gpt-4o", "messages": HELLO, "stream": streams}
        with httpx2.Client(headers={"connection": connection}, timeout=30, trust_env=False, verify=False) as client:
            while not done.wait(0.005):
                replies.append(client.post(f"{url}/chat/completions", json=body))

    with ThreadPoolExecutor(4) as pool:
        kinds = [(streams, connection) for streams in (False, True) for connection in ("keep-alive", "close")]
        callers = [pool.submit(keep_calling, *kind) for kind in kinds]
        try:
            yield replies
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert {reply.status_code for reply in replies} == {200}
