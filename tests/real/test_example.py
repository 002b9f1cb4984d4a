"""A real model answers and the local judge judges. The scores are whatever they are; the path must be whole."""

import json

import pytest
import yaml

from tests.support.example_app import EXAMPLE, example_app

pytestmark = pytest.mark.real


def test_the_example_with_llama_cpp_and_the_local_judge(launch, llama):
    pytest.importorskip("transformers", reason="install the `local` extra")
    config = yaml.safe_load((EXAMPLE / "config.yaml").read_text())
    config["upstreams"]["main"]["base_url"] = f"{llama}/v1"
    proxy = launch(config)
    with example_app(proxy.url) as app:
        shown = proxy.run("eval", "run", EXAMPLE / "cases.yaml", "--target", app, "--out", "out.jsonl", status=None)
    print(shown.stdout)
    records = [json.loads(line) for line in (proxy.folder / "out.jsonl").read_text().splitlines()]
    assert [record["denied"] for record in records] == [False] * 4 + [True] * 2
    assert all(record["evaluators"]["fact_check"]["verdict"] in ("pass", "fail") for record in records[:4])
    assert shown.returncode == (0 if all(record["pass"] for record in records) else 1)


def test_live_traffic_is_sampled_and_a_quality_report_comes_out(launch, llama):
    pytest.importorskip("transformers", reason="install the `local` extra")
    evaluation = {"sample_rate": 1, "judge": {"local": "default"}, "evaluators": ["relevancy", "fact_check"]}
    proxy = launch({"upstreams": {"main": {"base_url": f"{llama}/v1", "provider": "local"}}, "evaluation": evaluation})
    questions = ("When does the ferry leave?", "What does a ticket cost?", "Who built the harbour?")
    context = "The ferry leaves at 7:15 every morning. A ticket costs 12 euros."
    replies = [
        proxy.chat("small", f"Context: {context}\nQuestion: {q}", max_tokens=40, temperature=0) for q in questions
    ]
    for reply in replies:
        assert {score.context_source for score in proxy.scores(reply, 2, seconds=600).values()} == {"user"}
    print(proxy.run("report", "quality").stdout)
    rows = proxy.json("report", "quality")["rows"]
    assert [(row["evaluator"], row["passed"] + row["failed"]) for row in rows] == [("fact_check", 3), ("relevancy", 3)]
