import socket
from decimal import Decimal
from pathlib import Path

import pytest

from tallygate.accounting.errors import UserError
from tallygate.config import load_config
from tests.support.process import mistake

CLEAN = """upstreams:
  main: {base_url: "http://127.0.0.1:1/v1"}
models:
  m: {price: {currency: CNY, input: 0.000001, from: 2026-06-01, hours_utc: "01:00-04:00"}}
"""


def loaded(tmp_path, content, **overrides):
    file = tmp_path / "config.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(file, overrides)


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "# 价格表\n" + CLEAN + "evaluation:\n  # 暂时关闭\n",
        CLEAN.replace("0.000001", "1e-6"),
        CLEAN.replace("0.000001", '"0.000001"'),
        CLEAN.replace("/v1", "/v1/"),
        CLEAN.replace("CNY", "cny"),
        CLEAN.replace("CNY", "CNY, per: 1e6"),
        CLEAN.replace("2026-06-01", "2026/06/01"),
        CLEAN.replace("2026-06-01", "2026-06-01T08:00:00+08:00"),
        CLEAN.replace('"01:00-04:00"', "[1, 4]"),
    ],
)
def test_the_config_reads_the_same_however_it_is_saved(tmp_path, variant):
    clean = loaded(tmp_path, CLEAN)
    assert clean.models["m"].price[0].input == Decimal("0.000001")
    assert loaded(tmp_path, variant).model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("upstream: {}", "unknown key upstream; did you mean upstreams?"),
        ("upstreams: {a: {timeouts: {idel: 3}}}", "upstreams.a.timeouts.idel; did you mean idle?"),
        ("models: {m: {price: {inptu: 1}}}", "did you mean input?"),
        ("models: {m: {price: {input: -1}}}", "greater than or equal to 0"),
        ("models: {m: {price: {input: 2,5}}}", "with a point"),
        ("models: {m: {price: {input: 1, upstream: x}}}", "use one of main"),
        ("models: {m: {price: {input: 1, from: 01/02/2026}}}", "write a date as"),
        ("models:\n  m: {}\n  m: {}", "line 3: the key m appears twice"),
        ("listen:\n\tport: 1", "not tabs"),
        ("listen:\n  port:\xa01", "no-break space"),
        ("listen:\n\xa0\xa0port: 1", "no-break space"),
        ("upstreams: {a: {base_url: localhost:11434}}", "write a whole URL"),
        ("base_url: x", "did you mean upstreams.NAME.base_url?"),
        ("models: {m: {context_window: 128k}}", "no unit"),
        ("evaluation: {sample_rate: 5}", "less than or equal to 1"),
        ("upstreams: {a: {retry: 3}}", "retry must be keys and values, from attempts, backoff, max_wait;"),
        ("upstreams: {a: 3}", "upstreams.a must be keys and values, from base_url,"),
        ("models: {m: {price: [3]}}", "price[0] must be keys and values, from currency,"),
        ("cache: 3600", "cache must be keys and values, from ttl, max_mb;"),
        ("rate_limits: [{rpm: 60}]", "rate_limits[0].rpm; use per, only, requests, tokens"),
        ("rate_limits: [{tokens: 200,000}]", "a comma in rate_limits[0] splits"),
        ("- a list", "keys and values"),
        ("# 价格".encode("gbk"), "save the file as UTF-8"),
    ],
)
def test_a_wrong_config_names_the_file_the_cause_and_the_mend(tmp_path, content, words):
    with pytest.raises(UserError) as raised:
        loaded(tmp_path, content)
    assert words in str(raised.value) and "config.yaml" in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("short", "whole"),
    [
        ("retry: true", "retry: {attempts: 3}"),
        ("retry: false", "retry: null"),
        ("fallback: spare", "fallback: [{upstream: spare}]"),
        ("fallback: [spare]", "fallback: [{upstream: spare}]"),
    ],
)
def test_retries_and_fallbacks_have_short_forms(tmp_path, short, whole):
    first, second = (loaded(tmp_path, f"upstreams: {{main: {{{keys}}}, spare: {{}}}}") for keys in (short, whole))
    assert first.model_dump() == second.model_dump()


def test_a_key_pasted_into_the_config_is_not_repeated(tmp_path):
    with pytest.raises(UserError, match="not the key itself") as raised:
        loaded(tmp_path, "upstreams: {a: {api_key_env: sk-proj-abc123}}")
    assert "abc123" not in str(raised.value)


def test_the_shipped_config_is_the_defaults():
    file = Path(__file__).parents[2] / "config.yaml"
    config = load_config(file)
    assert config.model_dump() == type(config)().model_dump()
    assert (config.database_location, config.journal_path) == (
        str(file.with_name("tallygate.db")),
        file.with_name("tallygate.journal"),
    )


def test_flags_override_the_config(tmp_path):
    config = loaded(tmp_path, CLEAN, **{"upstreams.*.base_url": "http://127.0.0.1:2/v1", "listen.port": 7})
    assert (config.upstreams["main"].base_url, config.listen.port) == ("http://127.0.0.1:2/v1", 7)


def test_mistakes_at_start_are_one_line(launch, provider, tmp_path):
    keyed = launch({"upstreams": {"a": {"base_url": provider.url, "api_key_env": "NO_SUCH_KEY"}}}, serve=False)
    assert "NO_SUCH_KEY is not set; export it" in keyed.mistake("serve")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in launch(serve=False).mistake("serve", "--port", taken.getsockname()[1])
    assert "needs a judge" in launch(serve=False).mistake("serve", "--sample", "0.1")
    assert "No such file" in mistake("serve", "--config", "absent.yaml", cwd=tmp_path)
    assert "no ledger" in mistake("report", cwd=tmp_path)
    assert "--limit" in mistake("calls", "--limit", "many", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "key",
    [
        "listen.shutdown_grace",
        *(f"upstreams.main.timeouts.{name}" for name in ("connect", "first_byte", "idle", "keep_alive")),
        *(f"upstreams.main.{name}" for name in ("retry.backoff", "retry.max_wait", "rest.seconds", "poll_every")),
        *(f"limits.{name}_seconds" for name in ("header", "body", "reading")),
        "cap_check.wait",
        "cache.ttl",
        "evaluation.judge.timeout",
        "evaluation.retention_days",
        "alerts.every",
    ],
)
def test_every_length_of_time_is_a_number_or_text_with_a_unit(tmp_path, key):
    def with_length(length):
        return loaded(tmp_path, "{}", **{"evaluation.judge.model": "m", key: length}).model_dump()

    half_a_day = 0.5 if key.endswith("_days") else 43200
    for same in ("12h", "720 min", "0.5D", "43200s", str(half_a_day)):
        assert with_length(same) == with_length(half_a_day) != with_length("1h")
    for wrong, words in (("soon", "such as 30s"), ("1M", "minutes or months"), (-1, key.rpartition(".")[2])):
        with pytest.raises(UserError, match=words):
            with_length(wrong)
