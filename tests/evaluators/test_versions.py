"""A version is stored with each score. If it changes, users' old scores do not compare with their new ones."""

from types import SimpleNamespace

import pytest

from tallygate.evaluators import LocalJudge
from tallygate.evaluators.panel import seat_all
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings


def make_judge(settings):
    return LocalJudge(settings.local) if settings.local else SimpleNamespace(name=settings.model)


@pytest.mark.usefixtures("local_extra")
@pytest.mark.parametrize(
    ("spec", "judge", "version"),
    [
        ("relevancy", "gpt-4o-mini", "4b46bb2b4ae7"),
        ("fact_check", "gpt-4o-mini", "54243262890e"),
        ("citation_support", "gpt-4o-mini", "b2baaef1ab56"),
        ("correctness", "gpt-4o-mini", "32e71f084fab"),
        ({"name": "rubric", "criterion": "It is polite."}, "gpt-4o-mini", "71ec4079e3de"),
        (
            {"name": "fact_check", "per_claim": True, "max_claims": "5", "style": "minicheck"},
            "gpt-4o-mini",
            "3a7595be5d8e",
        ),
        (
            {"name": "relevancy", "template": "<query> <response>", "delimiters": ["<", ">"]},
            "gpt-4o-mini",
            "82d8011ed4ef",
        ),
        ({"name": "relevancy", "strict": True, "language": "zh", "max_tokens": 64}, "gpt-4o-mini", "836ce81afbc0"),
        ("relevancy", "local", "406913734410"),
        ("fact_check", "local", "766f810395a7"),
        ({"name": "fact_check", "per_claim": True}, "local", "554d77dd6472"),
        ("citation_support", "local:some/model", "a0014b6afdd3"),
        ("citations", "gpt-4o-mini", "7b0e5ae34cd1"),
        ("refusal", "gpt-4o-mini", "c37c50ffd5b7"),
        ({"name": "tool_match", "ignore": "query"}, "gpt-4o-mini", "0d5556aff79d"),
        ({"name": "tests.support.evaluators:Echo", "fail_on": "x"}, "gpt-4o-mini", "4f754fbc58c1"),
    ],
)
def test_versions_are_those_that_released_ledgers_hold(spec, judge, version):
    """Change a value here only together with the prompt or the method that it stands for."""
    [seat] = seat_all([EvaluatorSettings.model_validate(spec)], JudgeSettings.model_validate(judge), make_judge)
    assert seat.version == version
