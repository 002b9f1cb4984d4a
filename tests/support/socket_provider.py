"""A scripted provider of WebSockets, and events in the Realtime and Responses APIs, written for these tests."""

import json
import queue
import threading

from websockets.sync.server import serve

from tests.support import replies

VOICE_USAGE = {
    "total_tokens": 1500,
    "input_tokens": 1000,
    "output_tokens": 500,
    "input_token_details": {
        "text_tokens": 400,
        "audio_tokens": 600,
        "cached_tokens": 300,
        "cached_tokens_details": {"text_tokens": 100, "audio_tokens": 200},
    },
    "output_token_details": {"text_tokens": 100, "audio_tokens": 400},
}


class Far:
    """The provider's end of one connection, which the test itself speaks for."""

    def __init__(self, socket):
        self.socket, self.request = socket, socket.request

    def say(self, *events):
        for event in events:
            self.socket.send(json.dumps(event))

    def hear(self):
        return json.loads(self.socket.recv(15))


class SocketProvider:
    refusal = None
    """A status and a body, in place of the handshake's answer."""

    def __init__(self):
        self._connections = queue.Queue()
        options = {"process_request": self._answer, "select_subprotocol": _first, "max_size": None}
        self._server = serve(self._hold, "127.0.0.1", 0, close_timeout=1, **options)
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def next(self):
        return self._connections.get(timeout=15)

    def close(self):
        self._server.shutdown()

    def _answer(self, socket, request):
        return socket.respond(self.refusal[0], json.dumps(self.refusal[1])) if self.refusal else None

    def _hold(self, socket):
        self._connections.put(Far(socket))
        socket.recv_events_thread.join()


def _first(socket, offered):
    return offered[0] if offered else None


def session(model="gpt-realtime", transcriber=None):
    audio = {"input": {"transcription": {"model": transcriber} if transcriber else None}}
    return {"type": "session.created", "session": {"id": "sess_1", "type": "realtime", "model": model, "audio": audio}}


def begun(response_id, **fields):
    return {"type": "response.created", "response": {"id": response_id, "status": "in_progress"}, **fields}


def sound(response_id):
    return {"type": "response.output_audio.delta", "response_id": response_id, "delta": "AAAA"}


def spoken(response_id, usage=VOICE_USAGE, status="completed", **fields):
    return {"type": "response.done", "response": {"id": response_id, "status": status, "usage": usage, **fields}}


def transcribed(item_id, usage):
    kind = "conversation.item.input_audio_transcription.completed"
    return {"type": kind, "item_id": item_id, "content_index": 0, "transcript": "Hello", "usage": usage}


def words(text, **fields):
    return {"type": "response.output_text.delta", "delta": text, **fields}


def completed(response_id, usage=replies.IO_USAGE, **fields):
    return {"type": "response.completed", "response": replies.response_body(usage=usage, id=response_id), **fields}
