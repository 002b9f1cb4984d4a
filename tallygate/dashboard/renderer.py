"""Keeps the process that draws the pages, so that no query or template takes the relay's time."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

from tallygate.config import Config
from tallygate.dashboard.messages import LENGTH, Ask, Reply, framed, plain

_NICENESS = 10
_PAGE_SECONDS = 120
_MOST_WAITING = 32


class Renderer:
    """Starts the `worker` process when a page is first wanted, and asks it for one page at a time."""

    def __init__(self, config: Config, banner: str | None) -> None:
        self._setup = (config, banner)
        self._process: Process | None = None
        self._is_outdated = False
        self._turn = asyncio.Lock()
        self._waiting: set[asyncio.Task[Reply]] = set()

    def use(self, config: Config) -> None:
        """For the pages that are drawn from now on."""
        self._setup = (config, self._setup[1])
        self._is_outdated = True

    async def ask(self, ask: Ask) -> Reply:
        if len(self._waiting) >= _MOST_WAITING:
            return plain(503, "The dashboard is busy. Try again in a moment.")
        task = asyncio.create_task(self._in_turn(ask))
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)
        # A browser that leaves must not leave its page in the pipe for the next one to read.
        return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._waiting:
            task.cancel()
        await asyncio.gather(*self._waiting, return_exceptions=True)
        await self._stop()

    async def _in_turn(self, ask: Ask) -> Reply:
        async with self._turn:
            if self._is_outdated:
                self._is_outdated = False
                await self._stop()
            # Twice, as the process may have died since the last page. Storing a label twice changes nothing.
            for _ in range(2):
                try:
                    async with asyncio.timeout(_PAGE_SECONDS):
                        return await self._exchange(ask)
                except TimeoutError:
                    await self._stop()
                    return plain(504, "This page took too long. Choose a shorter period, or use `tallygate report`.")
                except (OSError, EOFError):
                    await self._stop()
        return plain(503, "The process that draws the dashboard stopped. The proxy's log may say why.")

    async def _exchange(self, ask: Ask) -> Reply:
        process = self._process or await self._start()
        assert process.stdin and process.stdout
        if process.stdin.is_closing():
            raise EOFError
        process.stdin.write(framed(ask))
        [length] = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
        reply: Reply = pickle.loads(await process.stdout.readexactly(length))
        return reply

    async def _start(self) -> Process:
        # -P keeps the user's folder off the import path. In a session of its own, it never hears a Ctrl-C.
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "tallygate.dashboard.worker", stdin=PIPE, stdout=PIPE, start_new_session=True
        )
        self._process = process
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)
        assert process.stdin
        process.stdin.write(framed(self._setup))
        return process

    async def _stop(self) -> None:
        process = self._process
        self._process = None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
