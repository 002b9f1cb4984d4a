"""A real PostgreSQL server of our own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg
import pytest

from tests.support.ports import free_port


def find_programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path).parent] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    return next((folder for folder in found[::-1] if (folder / "initdb").exists()), None)


class PostgresServer:
    def __init__(self, durable=False):
        if not (programs := find_programs()):
            pytest.skip("no PostgreSQL server is installed (initdb was not found)")
        self._programs, self._folder, self._numbers = programs, tempfile.mkdtemp(), count()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -N 300" + ("" if durable else " -F")
        self._run("initdb", "-U", "tallygate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def new_database(self):
        name = f"books_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", f"{self._folder}/log", "-o", self._options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def close(self):
        if Path(self._folder, "data", "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://tallygate:unshown@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *args):
        command = [self._programs / program, *args, "-D", f"{self._folder}/data"]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
