"""The pytest plugin. pytest loads it for every project in the environment, so it imports the rest only when used."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tallygate.service.evaluation.verdict_assertion import VerdictAssertion


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tallygate")
    group.addoption("--evaluation", action="store_true", help="also run tests marked `evaluation`, which spend money")
    group.addoption("--tallygate-config", type=Path, metavar="FILE", help="default: config.yaml, if it is here")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "evaluation: asks a judge; left out unless --evaluation or -m evaluation is given"
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("evaluation") or re.search(r"\bevaluation\b", config.getoption("markexpr")):
        return
    if left_out := [item for item in items if item.get_closest_marker("evaluation")]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("evaluation")]


@pytest.fixture(scope="session")
def assert_verdict(pytestconfig: pytest.Config) -> Iterator["VerdictAssertion"]:
    """assert_verdict("fact_check", question=..., answer=..., context=[...]) fails with the judge's feedback."""
    from tallygate.config import load_config
    from tallygate.service.evaluation.verdict_assertion import VerdictAssertion

    assertion = VerdictAssertion(load_config(pytestconfig.getoption("tallygate_config")), pytest.skip, pytest.fail)
    yield assertion
    assertion.close()
