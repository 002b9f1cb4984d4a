"""What `serve` leaves unloaded. Each of these costs every proxy start-up time and memory, and most never use it."""

import re

import pytest

from tallygate import evaluators

HEAVY = [
    "botocore",
    "jinja2",
    "markdown_it",
    "numpy",
    "opentelemetry.exporter",
    "opentelemetry.sdk",
    "prometheus_client",
    "psycopg",
    "requests",
    "rich",
    "sqlite_utils",
    "tallygate.alerts",
    "tallygate.dashboard.pages",
    "tallygate.evaluators.checks",
    "tallygate.evaluators.judges",
    "tallygate.evaluators.live.context",
    "tallygate.proxy.sockets",
    "tiktoken",
]


def heavy_modules_in(proxy):
    imported = re.findall(r"^import time:.*\| +(\S+)$", proxy.log, re.MULTILINE)
    return {heavy for heavy in HEAVY for name in imported if f"{name}.".startswith(f"{heavy}.")}


@pytest.mark.no_sql
def test_with_default_settings_heavy_modules_are_imported_only_when_needed(launch):
    proxy = launch({"database": "tallygate.db"}, {"PYTHONPROFILEIMPORTTIME": "1"})
    assert proxy.booked(proxy.chat()).usage_source == "reported"
    assert proxy.health()["vocabulary"] == "ok"
    assert heavy_modules_in(proxy) == set()

    assert proxy.http.get("/metrics").status_code == 200
    assert heavy_modules_in(proxy) == {"prometheus_client"}


def test_the_public_names_of_the_evaluators_are_there_however_they_are_asked_for():
    starred = {}
    exec("from tallygate.evaluators import *", starred)
    assert starred.keys() - {"__builtins__"} == set(evaluators.__all__) <= set(dir(evaluators))
    assert starred["FactCheck"] is evaluators.FactCheck
    assert not hasattr(evaluators, "Nonesuch")
