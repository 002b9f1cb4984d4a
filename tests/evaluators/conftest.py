import pytest

from tests.support import scripted_local


@pytest.fixture
def local_extra(monkeypatch):
    """Lets a LocalJudge be made where torch is not installed. Its models are started only by a question."""
    monkeypatch.setattr("tallygate.evaluators.judges.local.judge.find_spec", lambda package: True)


@pytest.fixture(scope="session")
def scripted_models(tmp_path_factory):
    return scripted_local.environment(tmp_path_factory.mktemp("models"))
