import os
import shutil
import socket
import subprocess
from contextlib import suppress

import httpx2
import pytest

from tests.support.process import eventually


@pytest.fixture(scope="session")
def llama():
    """The origin of a real llama.cpp server, whose model is called `small`."""
    server, model = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server"), os.environ.get("LLAMA_MODEL")
    if not server or not model:
        pytest.skip("set LLAMA_SERVER to llama.cpp's llama-server, and LLAMA_MODEL to a small chat model's GGUF file")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # One thread, because several would spin while they wait for each other on a busy machine.
    options = f"--alias small --host 127.0.0.1 --port {port} -c 2048 -np 1 -t 1 --metrics --seed 1".split()
    process = subprocess.Popen([server, "-m", model, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").status_code == 200

    try:
        eventually(is_ready, 60)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
