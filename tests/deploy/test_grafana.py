"""Every metric and label that the Grafana dashboard names is on a real /metrics."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import replies
from tests.support.process import eventually
from tests.support.references import DOCS

pytestmark = pytest.mark.no_sql
DASHBOARD = json.loads((DOCS.parent / "deploy/grafana-dashboard.json").read_text())
ADDED_BY_PROMETHEUS = {"job"}
CONFIG = {
    "database": "tallygate.db",
    "caps": [{"amount": 1000, "per": "user", "only": "rich"}, {"amount": 0, "per": "user", "only": "broke"}],
    "evaluation": {"sample_rate": 1, "evaluators": ["tests.support.evaluators:Echo"]},
    "models": {"half-priced": {"price": {"input": 1, "output": 1}}},
}


def queries():
    """Each with the labels that it names outside its selectors."""
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            grouped = re.findall(r"\b(?:by|on) \((.*?)\)", target["expr"])
            shown = re.findall(r"{{(\w+)}}", target["legendFormat"])
            yield target["expr"], set(re.findall(r"\w+", " ".join(grouped + shown)))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield selector, {label}


def not_on(metrics):
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    missing = []
    for query, labels in queries():
        selectors = re.findall(r"(\w+){(.*?)}", query)
        assert selectors, query
        for name, matchers in selectors:
            needed = (labels | set(re.findall(r"(\w+)[!=]", matchers))) - ADDED_BY_PROMETHEUS
            values = dict(re.findall(r'(\w+)="(\w+)"', matchers))
            found = [sample.labels for sample in samples if sample.name == name]
            if not any(needed <= each.keys() and values.items() <= each.items() for each in found):
                missing.append((name, needed, values))
    return missing


def make_every_kind_of_call(proxy, provider):
    proxy.scores(proxy.chat(stream=True))
    proxy.chat("has-no-price")
    proxy.chat(user="broke")
    with closing(sqlite3.connect(proxy.location, timeout=10)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        proxy.chat(user="rich")
    provider.script = [replies.error(500), replies.chat(model="half-priced", usage=replies.USAGE | {"new_tokens": 5})]
    proxy.chat()
    proxy.chat("half-priced")
    provider.reset()


def test_every_metric_and_label_exists(proxy, provider):
    assert not_on(proxy.http.get("/metrics").text)
    make_every_kind_of_call(proxy, provider)
    eventually(lambda: proxy.metric("tallygate_scores_total") and proxy.metric("tallygate_cap_used_ratio"))
    assert not_on(proxy.http.get("/metrics").text) == []
