"""Runs the example RAG app."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "rag"


@contextmanager
def example_app(base_url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-u", EXAMPLE / "app.py", "--port", str(port), "--base-url", base_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as app:
        try:
            assert b"Running" in app.stdout.readline()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            app.kill()
