"""Run with an installed copy's Python: every file of the source must be there, and a call must be metered."""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import tallygate

CHECKOUT = Path(__file__).resolve().parents[1]
INSTALLED = Path(tallygate.__file__).parent
CONFIG = """
context: {download_vocabulary: false}
models: {m: {price: {currency: CNY, per: 1000, input: 0.001, output: 0.002}}}
"""


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"choices": [], "usage": {"prompt_tokens": 1200, "completion_tokens": 300}}')


@contextmanager
def suppress_missing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("psycopg", "pyarrow", "pytest", "torch", "transformers", "huggingface_hub"):
            raise


def check_files() -> None:
    assert CHECKOUT not in INSTALLED.parents
    for folder, _, names in os.walk(CHECKOUT / "tallygate", followlinks=True):
        for name in names if "__pycache__" not in folder else ():
            relative = Path(folder, name).relative_to(CHECKOUT / "tallygate")
            assert (INSTALLED / relative).exists(), f"{relative} is not installed; list it in pyproject.toml"
            if name.endswith(".py") and name != "__main__.py":
                with suppress_missing_extras():
                    importlib.import_module(
                        ".".join(("tallygate", *relative.with_suffix("").parts)).removesuffix(".__init__")
                    )


def check_a_call_is_metered(folder: str) -> None:
    upstream = HTTPServer(("127.0.0.1", 0), Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    Path(folder, "config.yaml").write_text(CONFIG)
    command = str(Path(sys.executable).with_name("tallygate"))
    serve = [command, "serve", "--port", "0", "--upstream", f"http://127.0.0.1:{upstream.server_port}/v1"]
    with subprocess.Popen(serve, cwd=folder, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            url = next(found[1] for line in proxy.stderr or () if (found := re.search(r"listening on (\S+),", line)))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(f"{url}/chat/completions", b'{"model": "m", "messages": []}', timeout=30).read()
        finally:
            proxy.terminate()
    [total] = json.loads(subprocess.check_output([command, "report", "--format", "json"], cwd=folder))["totals"]
    assert (total["cost"], total["currency"]) == ("0.0018", "CNY"), total


if __name__ == "__main__":
    check_files()
    with tempfile.TemporaryDirectory() as scratch:
        check_a_call_is_metered(scratch)
    print("the installed copy is whole, and metered a call")
