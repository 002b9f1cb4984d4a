"""Most tests run a process forked from one that has imported everything. These hold what that could hide."""

import signal

import pytest

from tallygate.cli import COMMANDS
from tests.support.forks import EXECUTABLE
from tests.support.process import run

pytestmark = pytest.mark.no_sql


@pytest.mark.parametrize("env", [EXECUTABLE, {}], ids=["executable", "forked"])
def test_either_kind_of_process_has_its_own_folder_environment_and_exit_status(launch, provider, env):
    upstreams = {"main": {"base_url": provider.url, "provider": "openai", "api_key_env": "OURS"}}
    proxy = launch({"upstreams": upstreams}, env | {"OURS": "sk-ours"})
    assert proxy.chat().status_code == 200 and provider.last.headers["authorization"] == "Bearer sk-ours"
    proxy.stop(signal.SIGINT)
    assert proxy.process.returncode == 0 and [call.cost for call in proxy.calls()] == ["0.0075"]
    assert "--limit" in proxy.mistake("calls", "--limit", "many")
    proxy.start().stop(signal.SIGKILL)
    assert proxy.process.returncode == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_can_be_the_first_to_be_imported(tmp_path, command):
    assert run(command, "--help", cwd=tmp_path, env=EXECUTABLE).stdout.startswith(f"Usage: tallygate {command}")
