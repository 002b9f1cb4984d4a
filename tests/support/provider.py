"""The one scripted provider that the tests share. It shows that plumbing works, and nothing about any model."""

import asyncio
import json
import threading
from dataclasses import dataclass

from aiohttp import web

from tests.support import replies
from tests.support.replies import CUT, Reply


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes
    was_abandoned: bool = False
    sent: int = 0
    peer: tuple = ()
    line: str = ""

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


class Provider:
    """Set `script` to a Reply, a list of them, or a function from the request to one."""

    def __init__(self, keep_alive=75, tls=None):
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._start(keep_alive, tls))

    def reset(self):
        self.requests = []
        self.script = replies.usual
        self.models = {"object": "list", "data": [{"id": "gpt-4o", "object": "model", "created": 1, "owned_by": "x"}]}

    @property
    def last(self):
        return self.requests[-1]

    def write_raw(self, data):
        """Straight onto the connection of the last request."""
        self._loop.call_soon_threadsafe(self._transport.write, data)

    def close(self):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(20)

    async def _start(self, keep_alive, tls):
        self._http = web.Server(self._handle, handler_cancellation=True, keepalive_timeout=keep_alive, access_log=None)
        self._server = await self._loop.create_server(self._http, "127.0.0.1", 0, backlog=2048, ssl=tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"

    async def _stop(self):
        self._server.close()
        await self._http.shutdown(0.05)

    async def _handle(self, request):
        if request.path.endswith("/models") and request.headers.get("user-agent") == "tallygate":
            return web.json_response(self.models)
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.method, request.raw_path, headers, await request.content.read())
        seen.peer, seen.line = request.transport.get_extra_info("peername"), request._message.path
        self._transport = request.transport
        self.requests.append(seen)
        script = self.script
        reply = script if isinstance(script, Reply) else script.pop(0) if isinstance(script, list) else script(seen)
        try:
            return await self._send(request, reply, seen)
        except (asyncio.CancelledError, ConnectionError):
            seen.was_abandoned = True
            raise asyncio.CancelledError from None

    async def _send(self, request, reply, seen):
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if reply.body is CUT:
            request.transport.close()
            return web.Response()
        if reply.status == 101:
            return await self._converse(request, reply.body)
        if isinstance(reply.body, bytes):
            return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        await response.prepare(request)
        for step in reply.body:
            if step is CUT:
                request.transport.close()
            elif isinstance(step, bytes):
                seen.sent += len(step)
                await response.write(step)
            else:
                await asyncio.sleep(step)
        return response

    async def _converse(self, request, answers):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        answers = iter(answers)
        async for _ in socket:
            for event in next(answers):
                await socket.send_json(event)
        return socket
