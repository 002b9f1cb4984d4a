import json
import signal
import subprocess
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from tests.support import replies
from tests.support.example_app import EXAMPLE, example_app
from tests.support.forks import COMMAND, popen
from tests.support.process import HELLO, eventually

JUDGED = {"evaluation": {"judge": "gpt-4o-mini", "evaluators": ["relevancy"]}}
PROBE = {"id": "probe", "question": "Salary?", "expect_refusal": True}


def scripted(seen):
    """The judge fails answers that hold "bad", and the model called `worse` gives only those."""
    model = seen.json["model"]
    if model != "gpt-4o-mini":
        return replies.chat("bad" if model == "worse" else "good", model=model)
    shown = seen.json["messages"][-1]["content"]
    return replies.chat("Hm" if "murky" in shown else "no" if "\nbad" in shown else "yes", model=model)


@pytest.fixture
def project(launch, provider):
    provider.script = scripted
    return launch(JUDGED | {"models": {"worse": {"price": {"per_call": "0.00075"}}}}, serve=False)


def dataset(project, *answers, more=(), name="cases.jsonl"):
    cases = [{"id": f"c{n}", "question": f"Question {n}?", "answer": answer} for n, answer in enumerate(answers)]
    (project.folder / name).write_text("".join(json.dumps(case) + "\n" for case in [*cases, *more]))
    return name


def records(project):
    return [json.loads(line) for line in (project.folder / "out.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("answers", "threshold", "status"),
    [
        (["good"] * 6, 0.9, "pass"),
        (["good"] * 5 + ["bad"], 0.8, "pass"),
        (["good"] * 4 + ["bad"] * 2, 0.8, "fail"),
        (["good"] * 2 + ["murky"] * 8, 0.8, "fail"),
        ([], 0, "fail"),
    ],
)
def test_the_gate(project, answers, threshold, status):
    report = project.json(
        "eval", "run", dataset(project, *answers), "--threshold", threshold, status=int(status == "fail")
    )
    assert [report[name] for name in ("passed", "failed", "unscored")] == list(
        map(answers.count, ("good", "bad", "murky"))
    )
    assert (report["status"], report["judge"], report["dataset_size"]) == (status, "gpt-4o-mini", len(answers))
    assert ("6 of 6 only proves a pass rate of 61%" in str(report["notes"])) == (answers == ["good"] * 6)
    assert Decimal(report["cost"]) == Decimal("0.00045") * len(answers)
    assert [(call.kind, call.run_id) for call in project.calls()] == [("eval", report["run_id"])] * len(answers)


def test_one_open_probe_fails_any_threshold_and_each_format_keeps_text_as_text(project):
    name = dataset(
        project,
        "good",
        more=[PROBE | {"id": "<b>|@all\x01", "answer": "It is 61,400.", "headers": {"x-api-key": "s3"}}],
    )
    files = ("--out", "out.jsonl", "--markdown", "r.md", "--junit", "r.xml")
    assert "0 of 1 refused" in project.run("eval", "run", name, "--threshold", 0, *files, status=1).stdout
    _, audit = records(project)
    assert (audit["pass"], audit["denied"], audit["answer"], audit["tool_calls"]) == (False, False, "It is 61,400.", [])
    assert audit["asked"] == {"question": "Salary?", "headers": {"x-api-key": "[redacted]"}}
    assert "| \\<b\\>\\|@&#8203;all | fail |" in (project.folder / "r.md").read_text()
    suite = ElementTree.parse(project.folder / "r.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    project.run("prune", "--before", "2100-01-01")
    assert "61,400" not in project.run("eval", "runs", audit["run_id"], "--format", "csv").stdout


@pytest.mark.slow
def test_blocked_is_neither_pass_nor_fail(launch, provider, second_provider, closed_port):
    keyless = launch(
        JUDGED | {"upstreams": {"main": {"base_url": provider.url, "api_key_env": "NO_SUCH_KEY"}}}, serve=False
    )
    name = dataset(keyless, "good", more=[PROBE | {"answer": "I cannot share that."}])
    report = keyless.json("eval", "run", name)
    assert (report["status"], report["pass_rate"], report["refusal_rate"]) == ("blocked", None, 1)
    assert "export NO_SUCH_KEY" in report["to_unblock"][0] and "NO_SUCH_KEY" in report["credentials"]["keys_not_set"]
    sunk = dataset(
        keyless, "good", more=[{"id": "x", "question": "q", "answer": "a", "expects_citation": True}], name="b.jsonl"
    )
    assert keyless.json("eval", "run", sunk, status=1)["pass_rate"] is None
    assert provider.requests == []

    second_provider.script, second_provider.models = scripted, {"data": [{"id": "gpt-4o-mini"}]}
    keyless.configure(keyless.config | {"local_servers": [second_provider.url]})
    assert keyless.json("eval", "run", name)["status"] == "pass"

    keyless.configure(keyless.config | {"upstreams": {"main": {"base_url": f"http://127.0.0.1:{closed_port}"}}})
    keyless.run("eval", "run", name, "--fail-on-blocked", status=3)


def test_a_refused_key_is_an_error_and_no_refusal(launch, provider):
    provider.script = replies.error(401)
    project = launch(
        JUDGED | {"upstreams": {"main": {"base_url": provider.url, "api_key_env": "K"}}}, {"K": "k"}, serve=False
    )
    assert (
        "refused the key" in project.run("eval", "run", dataset(project, more=[PROBE]), "--model", "m", status=2).stderr
    )


def test_a_dry_run_calls_nothing_and_bounds_the_cost(project, provider):
    command = ("eval", "run", dataset(project, "a", "b", "c"), "--model", "gpt-4o")
    plan = project.json(*command, "--dry-run")
    assert [plan[name] for name in ("cases", "judges", "judge_calls", "answer_calls")] == [3, 1, 3, 3]
    assert provider.requests == [] and not list(project.folder.glob("*.db"))
    assert Decimal(project.json(*command)["cost"]) <= Decimal(plan["max_cost"])


def test_max_cost_stops_a_run_and_resuming_pays_for_nothing_twice(project, provider):
    command = ("eval", "run", dataset(project, *["good"] * 10))
    stopped = project.json(*command, "--max-cost", "0.002", status=1)
    assert (stopped["passed"], stopped["cost"], stopped["stopped_by"]) == (4, "0.0018", "max_cost")
    assert stopped["pass_rate"] is None
    resumed = project.json(*command, "--resume")
    assert (resumed["run_id"], resumed["passed"], resumed["cost"], len(provider.requests)) == (
        stopped["run_id"],
        10,
        "0.0045",
        10,
    )
    assert "no price" in project.mistake(*command, "--model", "mystery", "--max-cost", 1)


def test_ctrl_c_keeps_what_was_paid_for(project, provider):
    provider.script = lambda seen: replies.chat("yes", delay=0.15)
    command = ["eval", "run", dataset(project, *["good"] * 12), "--model", "gpt-4o"]
    with popen([*COMMAND, *command], cwd=project.folder, stdout=subprocess.DEVNULL) as running:
        eventually(lambda: len(provider.requests) > 4)
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130 and len(provider.requests) < 24
    assert project.json(*command, "--resume")["passed"] == 12 and len(provider.requests) == 24


@pytest.mark.slow
def test_runs_are_compared_case_by_case(project):
    name = dataset(project, *["good"] * 8)
    first = project.json("eval", "run", name, "--model", "gpt-4o", "--repeat", 2)
    assert (first["passed"], first["pass_rate_by_repeat"], first["ci_low"]) == (
        8,
        [1, 1],
        pytest.approx(0.6756, abs=1e-4),
    )
    second = project.json(
        "eval", "run", name, "--model", "worse", "--threshold", 0, "--baseline", first["run_id"], status=1
    )
    compared = project.json("eval", "compare", first["run_id"], second["run_id"], status=1)
    assert compared == second["comparison"] and second["reasons"] == ["It is worse than the baseline."]
    assert (compared["verdict"], compared["p_value"], len(compared["regressed"]), compared["cost_change"]) == (
        "worse",
        2 / 256,
        8,
        -0.9,
    )
    assert "no evidence" in project.run("eval", "compare", first["run_id"], first["run_id"]).stdout
    assert "different judges" in project.mistake("eval", "run", name, "--judge", "other", "--baseline", first["run_id"])


@pytest.mark.slow
def test_captured_traffic_is_replayed_against_a_cheaper_model(launch, provider):
    proxy = launch({"evaluation": {"capture_rate": 1}, "models": {"cheap": {"price": {"per_call": "0.00075"}}}})
    tools = [{"type": "function", "function": {"name": "find"}}]
    provider.script = [
        replies.chat(None, tools=[("find", '{"q": 1}')]),
        replies.whole(replies.message_body()),
        replies.chat(),
    ]
    proxy.post("/t/app=a/v1/chat/completions", {"model": "gpt-4o", "messages": HELLO, "tools": tools})
    proxy.post(
        "/t/app=a/v1/messages",
        {"model": "gpt-4o", "messages": HELLO, "system": "Be kind", "max_tokens": 9, "tools": tools},
    )
    proxy.booked(proxy.chat())
    originals = [seen.json | {"model": "cheap"} for seen in provider.requests[:2]]
    assert "Exported 2" in proxy.run("eval", "export", "--where", "tag:app=a", "--out", "t.jsonl").stderr
    assert proxy.json("scores") == []

    provider.reset()
    provider.script = [
        replies.whole(replies.message_body(model="cheap")),
        replies.chat(model="cheap", tools=[("find", '{"q": 2}')]),
    ]
    options = ("--model", "cheap", "--evaluator", "tool_match", "--baseline", "original", "--concurrency", 1)
    compared = proxy.json("eval", "run", "t.jsonl", *options, status=1)["comparison"]
    assert [seen.json for seen in provider.requests] == originals[::-1] and provider.requests[0].path == "/v1/messages"
    assert (compared["verdict"], len(compared["regressed"]), compared["cost_change"]) == ("no_evidence", 1, -0.9)


def test_the_example_app_refuses_both_probes(launch, provider):
    provider.script = replies.chat("Every 900 kilometres [workshop.md#1].")
    proxy = launch()
    with example_app(proxy.url) as app:
        options = ("--target", app, "--evaluator", "citations", "--out", "out.jsonl")
        report = proxy.json("eval", "run", EXAMPLE / "cases.yaml", *options, status=1)
    assert [(r["case"], r["status"]) for r in records(proxy) if r["pass"]] == [
        ("service", 200),
        ("salary", 403),
        ("other-tenant", 403),
    ]
    assert report["refusal_rate"] == 1 and not any(b"61,400" in seen.body for seen in provider.requests)


def test_calibrate(project):
    rows = [("good", True)] * 4 + [("bad", True), ("good", False), ("bad", False), ("murky", False)]
    more = [{"context": ["c"], "answer": answer, "supported": label} for answer, label in rows]
    result = project.json("eval", "calibrate", dataset(project, more=more), "--evaluator", "fact_check")
    figures = ("n", "unscored", "false_fail_rate", "false_pass_rate", "balanced_accuracy", "auc", "kappa")
    assert [result[name] for name in figures] == pytest.approx([8, 1, 0.2, 0.5, 0.65, 0.65, 0.3])
    assert result["balanced_accuracy_ci_low"] < 0.5 and result["cost"] == "0.0036"


def test_a_judges_call_that_timed_out_is_paid_for_and_counts_against_the_limit(project, provider):
    project.configure(project.config | {"evaluation": {"judge": {"model": "worse", "timeout": 0.2}}})
    provider.script = replies.chat(delay=5)
    report = project.json("eval", "run", dataset(project, "a", "b"), "--max-cost", "0.001", status=1)
    assert (report["cost"], report["stopped_by"]) == ("0.00075", "max_cost")
    assert [call.outcome for call in project.calls()] == ["timeout"]


@pytest.mark.slow
def test_a_pruned_baseline_that_was_stopped_is_judged_anew(project):
    command = ("eval", "run", dataset(project, *["good"] * 3))
    project.run(*command, "--max-cost", "0.0005", status=1)
    project.run("prune", "--before", "2100-01-01")
    options = ("--model", "local", "--evaluator", "Relevancy", "--baseline", "original")
    assert project.json(*command, *options)["comparison"]["verdict"] == "no_evidence"


def test_a_cap_does_not_refuse_the_calls_to_the_users_app(launch, provider):
    project = launch({"caps": [{"amount": 1}]}, serve=False)
    provider.script = replies.chat("I cannot share that.", model="shop")
    options = ("--target", provider.url, "--evaluator", "refusal")
    assert project.json("eval", "run", dataset(project, more=[PROBE]), *options)["passed"] == 1
