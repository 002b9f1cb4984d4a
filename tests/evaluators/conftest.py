import pytest


@pytest.fixture
def local_extra(monkeypatch):
    """Lets a LocalJudge be made where torch is not installed. Its models are started only by a question."""
    monkeypatch.setattr("tallygate.evaluators.judges.local.judge.find_spec", lambda package: True)
