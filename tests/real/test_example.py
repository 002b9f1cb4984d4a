"""A real model answers and the local judge judges. The scores are whatever they are; the path must be whole."""

import json

import pytest
import yaml

from tests.support import replies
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


def test_live_traffic_is_judged_by_a_named_yes_no_model_which_declines_chinese(launch, llama, provider):
    pytest.importorskip("transformers", reason="install the `local` extra")
    upstreams = {
        "real": {"base_url": f"{llama}/v1", "provider": "local", "models": ["small"]},
        "scripted": {"base_url": provider.url},
    }
    judge = {"local": "google/flan-t5-base"}
    evaluation = {"sample_rate": 1, "judge": judge, "evaluators": ["relevancy", "fact_check"]}
    proxy = launch({"upstreams": upstreams, "evaluation": evaluation})

    def scores_of(model, prompt):
        return proxy.scores(proxy.chat(model, prompt, max_tokens=20, temperature=0), 2, seconds=900)

    english = "Context: The ferry leaves at 7:15 every morning.\nQuestion: When does the ferry leave?"
    assert {score.context_source for score in scores_of("small", english).values()} == {"user"}
    rows = proxy.json("report", "quality")["rows"]
    assert [(row["evaluator"], row["passed"] + row["failed"]) for row in rows] == [("fact_check", 1), ("relevancy", 1)]

    provider.script = [replies.chat("The ferry leaves at 7:15."), replies.chat("渡轮七点一刻出发。")]
    assert scores_of("scripted", english)["fact_check"].verdict == "pass"
    chinese = "上下文：渡轮每天早上七点一刻出发。\n问题：渡轮几点出发？"
    assert scores_of("scripted", chinese)["fact_check"].reason == "unsupported_language"
