import pytest

from tests.support import replies


def findings(project, **options):
    return {finding["check"]: finding for finding in project.json("doctor", **options)}


def test_a_healthy_installation(launch, provider, second_provider, closed_port):
    provider.script = replies.chat("yes")
    addresses = [f"http://127.0.0.1:{closed_port}/v1", second_provider.url]
    config = {"local_servers": addresses, "evaluation": {"sample_rate": 0.1, "judge": "gpt-4o-mini"}}
    found = findings(launch(config, {"DEEPSEEK_API_KEY": "sk-private"}, serve=False))
    assert {finding["status"] for name, finding in found.items() if name != "price table"} == {"ok"}
    assert {"config", "database", "vocabulary", "price table", "upstream main", "judge"} <= found.keys()
    assert found["keys"]["detail"].startswith(
        "set: DEEPSEEK_API_KEY; not set: OPENAI_API_KEY"
    ) and "private" not in str(found)
    assert found["local server"]["detail"] == f"{second_provider.url} answers"


@pytest.mark.slow
@pytest.mark.sql
def test_each_fault_comes_with_its_mend(launch, provider, closed_port, tmp_path):
    provider.script = replies.error(404, "No such model")
    upstreams = {
        "main": {"base_url": provider.url},
        "down": {"base_url": f"http://127.0.0.1:{closed_port}"},
        "keyless": {"base_url": provider.url, "api_key_env": "NO_SUCH_KEY"},
    }
    config = {"upstreams": upstreams, "evaluation": {"judge": "typo"}, "models": {"a": {"same_as": "gtp-4o"}}}
    project = launch(config, {"TIKTOKEN_CACHE_DIR": str(tmp_path)}, serve=False)
    found = findings(project, status=1)
    assert {
        name: finding["status"] for name, finding in found.items() if finding["mend"] and name != "price table"
    } == {
        "config": "warning",
        "vocabulary": "warning",
        "upstream main": "warning",
        "upstream down": "failed",
        "upstream keyless": "failed",
        "judge": "failed",
    }
    (project.folder / "notes.txt").write_text("not a database " * 100)
    assert "failed  database: cannot open" in project.run("doctor", "--db", "notes.txt", status=1).stdout


def test_alerts_and_fallbacks_that_would_fail_when_they_are_needed(launch, provider):
    fallbacks = [{"upstream": "main", "model": model} for model in ("gpt-4o-mini", "no-such-model")]
    rules = [{"kind": "quality", "evaluator": name} for name in ("refusal", "refusals")]
    config = {
        "upstreams": {"main": {"base_url": provider.url, "provider": "openai", "fallback": fallbacks}},
        "caps": [{"amount": 1}],
        "evaluation": {"evaluators": ["refusal"]},
        "alerts": {"webhooks": [{"url_env": "ALERT_URL"}], "rules": rules},
    }
    project = launch(config, serve=False)
    assert "ALERT_URL, which is not set" in findings(project, status=1)["alerts"]["detail"]
    found = project.json("doctor", env={"ALERT_URL": provider.url})
    assert [each["detail"] for each in found if each["check"] in ("fallback", "alerts")] == [
        "no-such-model at main has no price, so a call under a cap cannot fall back to it",
        "the quality rule on refusals has no scores to watch",
    ]
    project.configure(project.config | {"alerts": {"rules": rules[:1]}})
    assert findings(project)["alerts"]["detail"] == "nobody is told of an alert"
    project.configure(project.config | {"alerts": {"webhooks": [{"url": provider.url}]}})
    assert findings(project)["alerts"]["status"] == "ok"
