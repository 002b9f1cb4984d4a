import subprocess
import sys

import pytest

from tests.support import replies

pytestmark = pytest.mark.no_sql
TESTS = """
import asyncio, sys, pytest

def test_the_plugin_has_loaded_nothing():
    assert not {"aiohttp", "pydantic", "tallygate.config"} & sys.modules.keys()

@pytest.mark.evaluation
def test_plain(assert_verdict):
    assert assert_verdict("relevancy", question="When?", answer="At nine.").score == 1

@pytest.mark.evaluation
def test_async(assert_verdict):
    async def check():
        await assert_verdict("fact_check", answer="At ten.", context=["Open at nine."])
    asyncio.run(check())
"""


def pytest_in(project, *options, tests=TESTS):
    (project.folder / "test_answers.py").write_text(tests)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rs",
        "-p",
        "tallygate.pytest_plugin",
        "--disable-plugin-autoload",
        *options,
    ]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_evaluation_tests_run_only_when_asked_for_and_show_the_judges_feedback(launch, provider):
    provider.script = [replies.chat("yes"), replies.chat('{"reason": "It opens at nine.", "verdict": "no"}')]
    project = launch({"evaluation": {"judge": "gpt-4o"}}, serve=False)
    assert "1 passed, 2 deselected" in pytest_in(project) and provider.requests == []
    shown = pytest_in(project, "--evaluation")
    assert "1 failed, 2 passed" in shown and "fact_check: expected pass, got fail: It opens at nine." in shown
    assert [call.kind for call in project.calls()] == ["eval"] * 2


def test_a_blocked_judge_skips_with_the_reason(launch, provider):
    project = launch({"evaluation": {"judge": {"model": "gpt-4o", "api_key_env": "NO_SUCH_KEY"}}}, serve=False)
    shown = pytest_in(project, "-m", "evaluation")
    assert "2 skipped" in shown and "export NO_SUCH_KEY" in shown
