"""A vocabulary is fetched ahead of need and loaded at the first count, which is as exact as any other."""

import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiktoken
import tiktoken.load

from tallygate.proxy.context.vocabulary import CACHE_FILES, DEFAULT, Vocabularies, cache_path
from tests.support import replies, vocabulary
from tests.support.process import eventually

MODELS = {"gpt-4o-small": {"context_window": 500}}
WHOLE_COPY = Path(vocabulary.unpacked(), CACHE_FILES[DEFAULT])


@pytest.fixture
def slow_to_load(launch):
    def start(config=None, *, is_held=True):
        proxy = launch({"models": MODELS} | (config or {}), serve="later")
        if not is_held:
            (proxy.folder / "loaded").touch()
        return proxy.start(module="tests.support.slow_vocabulary")

    return start


def first_count(proxy, call):
    """Makes the call, and checks that the proxy answers others while that one waits for the vocabulary."""
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(call)
        eventually((proxy.folder / "loading").exists)
        assert proxy.health()["vocabulary"] == "ok"
        assert not waiting.done()
        (proxy.folder / "loaded").touch()
        return waiting.result()


def test_the_first_oversized_prompt_is_refused_and_calls_that_fit_do_not_wait_for_it(slow_to_load):
    proxy = slow_to_load()
    assert proxy.chat().status_code == 200
    assert not (proxy.folder / "loading").exists()
    with ThreadPoolExecutor(1) as pool:
        # One word, so only a true count can refuse it.
        oversized = pool.submit(proxy.chat, "gpt-4o-small", "1" * 1800)
        eventually((proxy.folder / "loading").exists)
        assert proxy.chat().status_code == 200
        (proxy.folder / "loaded").touch()
    assert "needs 607" in oversized.result().json()["error"]["message"]


@pytest.mark.parametrize(("model", "name"), [("gpt-4o", "o200k_base"), ("gpt-4", "cl100k_base")])
def test_the_first_estimate_is_made_with_the_models_own_vocabulary(slow_to_load, provider, model, name):
    proxy, answer = slow_to_load(), "今天天气很好，我们去公园散步吧。"
    provider.script = replies.chat(answer, usage=None)
    call = proxy.booked(first_count(proxy, lambda: proxy.chat(model)))
    assert (call.completion_tokens, call.flags) == (len(tiktoken.get_encoding(name).encode(answer)), ())


def test_a_limit_on_tokens_waits_for_the_vocabulary_off_the_event_loop(slow_to_load):
    proxy = slow_to_load({"rate_limits": {"tokens": 500}})
    assert first_count(proxy, lambda: proxy.chat("gpt-4o", "1" * 1800)).is_client_error


@pytest.mark.parametrize(
    "config", [{"context": {"preload_vocabulary": True}}, {"caps": [{"amount": "1.00", "period": "total"}]}]
)
def test_it_is_loaded_at_the_start_on_request_or_under_a_cap(slow_to_load, config):
    assert (slow_to_load(config, is_held=False).folder / "loading").exists()


class Download:
    """Stands in for tiktoken's one use of the network, and lasts until `may_end` is set."""

    def __init__(self):
        self.addresses, self.may_end = [], threading.Event()

    def __call__(self, address):
        self.addresses.append(address)
        self.may_end.wait(20)
        if DEFAULT not in address:
            raise OSError("no network")
        return WHOLE_COPY.read_bytes()


@pytest.fixture
def download(monkeypatch, tmp_path):
    download, earlier = Download(), set(threading.enumerate())
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tiktoken.load, "read_file", download)
    yield download
    download.may_end.set()
    for thread in set(threading.enumerate()) - earlier:
        thread.join(5)


@pytest.mark.parametrize("file", ["missing", "cut short", "deleted after the start"])
def test_no_count_waits_for_a_download_and_those_after_it_are_exact(download, file):
    if file != "missing":
        cache_path(DEFAULT).write_bytes(WHOLE_COPY.read_bytes()[: 1000 if file == "cut short" else None])
    vocabularies = Vocabularies(may_download=True)
    vocabularies.prepare([])
    if file == "deleted after the start":
        cache_path(DEFAULT).unlink()
    else:
        eventually(lambda: download.addresses)
    assert not vocabularies.is_ready
    assert not vocabularies.tokenizer("gpt-4o").has_vocabulary
    assert not vocabularies.must_load_for("gpt-4o")

    download.may_end.set()
    eventually(lambda: vocabularies.is_ready)
    assert vocabularies.must_load_for("gpt-4o")
    assert vocabularies.tokenizer("gpt-4o").is_models_own
    assert not vocabularies.must_load_for("gpt-4o")
    assert len(download.addresses) == 1


def test_a_stalled_download_does_not_hold_up_a_vocabulary_that_is_on_disk(download):
    shutil.copy(WHOLE_COPY, cache_path(DEFAULT))
    vocabularies = Vocabularies(may_download=True)
    vocabularies.prepare(["gpt-4"])
    eventually(lambda: download.addresses)
    # Loading takes this lock, unless an earlier test has loaded the vocabulary.
    assert tiktoken.registry._lock.acquire(blocking=False)
    tiktoken.registry._lock.release()
    tokenizer = vocabularies.tokenizer("gpt-4")
    assert (tokenizer.has_vocabulary, tokenizer.is_models_own) == (True, False)


def test_nothing_is_downloaded_until_the_config_allows_it(download):
    download.may_end.set()
    vocabularies = Vocabularies(may_download=False)
    vocabularies.prepare([], wait_seconds=5)
    assert (vocabularies.tokenizer("gpt-4o").has_vocabulary, download.addresses) == (False, [])
    vocabularies.allow_downloads(True)
    eventually(lambda: vocabularies.is_ready)


def test_running_out_of_file_descriptors_at_the_first_count_spoils_only_that_count(download, monkeypatch):
    def too_many(*args):
        raise OSError(errno.EMFILE, "Too many open files")

    shutil.copy(WHOLE_COPY, cache_path(DEFAULT))
    vocabularies = Vocabularies(may_download=True)
    vocabularies.prepare([])
    with monkeypatch.context() as for_a_moment:
        for_a_moment.setattr(Path, "open", too_many)
        assert not vocabularies.tokenizer("gpt-4o").has_vocabulary
    assert vocabularies.tokenizer("gpt-4o").is_models_own
    assert download.addresses == []
