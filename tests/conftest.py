import gc
import importlib
import os
import socket
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import forks, vocabulary
from tests.support.collector import Collector
from tests.support.postgres import PostgresServer
from tests.support.process import Project, Proxy
from tests.support.provider import Provider

TESTS = Path(__file__).parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_SETTINGS_OF_CLIENTS = ("OTEL_", "AWS_", "OPENAI_", "ANTHROPIC_", "LANGCHAIN_", "LANGSMITH_", "GOOGLE_", "OLLAMA_")
# Nothing in the developer's shell may send a test's traffic elsewhere.
for name in list(os.environ):
    if name.startswith(_SETTINGS_OF_CLIENTS) or name.endswith("_API_KEY"):
        del os.environ[name]
os.environ |= {
    "TIKTOKEN_CACHE_DIR": vocabulary.unpacked(),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "127.0.0.1,localhost",
    "PYTHONPATH": str(TESTS.parent),
}


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers share the server of the process that started them
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(forks.server())


@contextmanager
def _garbage_collector_spared():
    """The SDKs are a great many objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with _garbage_collector_spared():
        return (yield)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if _touches_sql(item):
            item.add_marker("sql")


def _touches_sql(item):
    """Whether `make test-postgres` repeats a test that does not say so itself, with the marker `sql` or `no_sql`.

    It repeats each test that has a ledger, except in `tests/proxy`. The relay only writes to the journal, so there it
    repeats just the tests of keys and limits. Of the slow tests, it repeats those and the ones in `tests/accounting`.
    A test that asks for the `postgres` fixture has run on it already.
    """
    if item.get_closest_marker("no_sql") or "postgres" in item.fixturenames or "new_ledger" not in item.fixturenames:
        return False
    folders = item.path.relative_to(TESTS).parts
    if folders[0] == "proxy":
        return folders[1] in ("access", "limits")
    return folders[0] == "accounting" or not item.get_closest_marker("slow")


def _imported_when_used(name, module_name=None):
    """Each of xdist's workers imports every test file, so a large SDK is a fixture and not an import at the top."""

    @pytest.fixture(scope="session", name=name)
    def module():
        with _garbage_collector_spared():
            return importlib.import_module(module_name or name)

    return module


anthropic = _imported_when_used("anthropic")
boto3 = _imported_when_used("boto3")
langchain_openai = _imported_when_used("langchain_openai")
genai = _imported_when_used("genai", "google.genai")
ollama = _imported_when_used("ollama")


@pytest.fixture(scope="module")
def module_provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture
def provider(module_provider):
    module_provider.reset()
    return module_provider


@pytest.fixture(scope="module")
def second_provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def collector():
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture(scope="session")
def closed_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture(scope="session")
def new_ledger(request):
    """Gives each project its `database`. With TEST_ON_POSTGRES set, every test that has one runs on PostgreSQL."""
    return (
        request.getfixturevalue("postgres").new_database
        if os.environ.get("TEST_ON_POSTGRES")
        else lambda: "tallygate.db"
    )


def _factory(stack, tmp_path_factory, provider, new_ledger):
    def make(config=None, env=None, *, serve=True):
        defaults = {
            "listen": {"port": 0},
            "database": new_ledger(),
            "local_servers": [],
            "upstreams": {"main": {"base_url": provider.url, "provider": "openai"}},
        }
        made = (Proxy if serve else Project)(tmp_path_factory.mktemp("project"), defaults | (config or {}), env)
        stack.callback(made.close)
        return made.start() if serve is True else made

    return make


@pytest.fixture
def launch(tmp_path_factory, provider, new_ledger):
    """Starts a proxy for one test. With serve=False it only makes the folder; with "later", it is not yet started."""
    with ExitStack() as stack:
        yield _factory(stack, tmp_path_factory, provider, new_ledger)


@pytest.fixture(scope="module")
def launch_shared(tmp_path_factory, module_provider, new_ledger):
    with ExitStack() as stack:
        yield _factory(stack, tmp_path_factory, module_provider, new_ledger)


@pytest.fixture(scope="module")
def proxy(launch_shared, request):
    """One proxy for a whole module, with the module's CONFIG."""
    return launch_shared(getattr(request.module, "CONFIG", None))
