"""Starts the servers that a benchmark measures, all on loopback, and stops them."""

import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from tests.support.ports import free_port
from tests.support.vocabulary import unpacked

TALLYGATE = str(Path(sys.executable).with_name("tallygate"))
_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    client_body_buffer_size 1m;
    keepalive_requests 1000000;
    upstream provider { server %s; keepalive 512; keepalive_requests 1000000; }
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass http://provider;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }
    }
}
"""


@dataclass
class Target:
    name: str
    url: str
    pid: int
    folder: Path | None = None
    key: str = "sk-benchmark"
    load_share: float = 1
    """A slow peer is sent less, or it alone would take an hour."""

    def share_of(self, count: int) -> int:
        return math.ceil(count * self.load_share)

    def cpu_seconds(self) -> float:
        """User and system time of every thread and child, as the operating system counts it."""
        process = psutil.Process(self.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))

    def megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6

    def stop(self) -> None:
        process = psutil.Process(self.pid)
        process.terminate()
        process.wait(timeout=120)


class Servers(ExitStack):
    def __init__(self, upstream_port: int = 0) -> None:
        super().__init__()
        port = upstream_port or free_port()
        self.origin = f"http://127.0.0.1:{port}"
        self.upstream = self._start("direct", port, [sys.executable, "-m", "benchmarks.upstream", str(port)])

    def bare(self) -> Target:
        port = free_port()
        return self._start("bare", port, [sys.executable, "-m", "benchmarks.bare", str(port), self.origin])

    def yardsticks(self) -> list[Target]:
        """Bare comes first, as ratios are to it. nginx is the floor, where it is installed."""
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.relay_alone", str(port), self.origin]
        return [self.bare(), *self._nginx(), self._start("our relay, with no books", port, command)]

    def _nginx(self) -> list[Target]:
        program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
        if program is None:
            return []
        port, folder = free_port(), self.folder()
        (folder / "nginx.conf").write_text(_NGINX % (self.origin.removeprefix("http://"), port))
        return [self._start("nginx", port, [program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"])]

    def folder(self, config: dict | None = None) -> Path:
        """The default config, but for a priced mock upstream and a window to check against."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        defaults = {
            "upstreams": {"main": {"base_url": f"{self.origin}/v1", "provider": "openai"}},
            "models": {"gpt-4o": {"context_window": 128_000}},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(defaults | (config or {}), sort_keys=False))
        return folder

    def tallygate(self, name: str = "tallygate", folder: Path | None = None, **env: str) -> Target:
        port, folder = free_port(), folder or self.folder()
        target = self._start(name, port, [TALLYGATE, "serve", "--port", str(port)], folder, env)
        target.folder = folder
        return target

    def _start(
        self, name: str, port: int, command: list[str], cwd: Path | None = None, env: dict | None = None
    ) -> Target:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env = inherited | {"TIKTOKEN_CACHE_DIR": unpacked()} | (env or {})
        process = subprocess.Popen(command, cwd=cwd, env=env, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        _wait_for(port, process)
        return Target(name, f"http://127.0.0.1:{port}/v1", process.pid)


def _wait_for(port: int, process: subprocess.Popen) -> None:
    for _ in range(3000):
        assert process.poll() is None, f"{process.args} did not start"
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.01)
    raise TimeoutError(process.args)
