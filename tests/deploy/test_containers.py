"""What can be checked of the Dockerfile and the compose file without Docker."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import PurePosixPath

import pytest
import yaml

from tallygate.cli.serve import command as serve
from tallygate.config import load_config
from tests.support.references import DOCS

pytestmark = pytest.mark.no_sql
ROOT = DOCS.parent
HEALTH_CHECK, COMMAND = map(json.loads, re.findall(r"CMD (\[.*\])", (ROOT / "Dockerfile").read_text()))
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
CONFIG_FILE = ROOT / "deploy/compose/config.yaml"


def health_check(port):
    code = HEALTH_CHECK[-1].replace("8400", str(port))
    assert code != HEALTH_CHECK[-1]
    return subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=30).returncode


def test_the_health_check_tells_a_proxy_from_none(proxy, closed_port):
    assert (health_check(proxy.port), health_check(closed_port)) == (0, 1)


def test_the_command_listens_where_the_health_check_and_compose_look():
    port = serve.make_context("serve", COMMAND[2:]).params["port"]
    assert f"{port}," in HEALTH_CHECK[-1] and SERVICES["proxy"]["ports"][0].endswith(f":{port}")


def test_the_builder_gets_the_whole_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], *project["tool"]["setuptools"]["package-dir"].values()}
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed


def test_the_image_has_every_extra_that_a_ledger_may_need():
    [extras] = re.findall(r"^ARG EXTRAS=(.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"postgres", "archive"} <= set(extras.split(",")) <= offered.keys()


def test_every_sub_package_is_installed():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {file.parent.resolve() for top in setup["package-dir"].values() for file in (ROOT / top).rglob("*.py")}
    assert folders == {(ROOT / name.replace(".", "/")).resolve() for name in setup["packages"]}


def test_the_compose_config_writes_only_to_its_volume_and_serves_on_postgres(launch, postgres, provider, tmp_path):
    config = load_config(CONFIG_FILE)
    user = SERVICES["postgres"]["environment"]["POSTGRES_USER"]
    assert config.database == f"postgresql://{user}@postgres/{user}"
    assert "data:/data" in SERVICES["proxy"]["volumes"]
    assert all(PurePosixPath(path).is_relative_to("/data") for path in (config.journal_path, config.price_table))

    here = yaml.safe_load(CONFIG_FILE.read_text().replace(": /data", f": {tmp_path}"))
    proxy = launch(here | {"database": postgres.new_database()}, serve="later")
    proxy.start("serve", "--upstream", provider.url)
    assert proxy.booked(proxy.chat()).total_tokens == 1500
    assert {path.suffix for path in proxy.folder.iterdir()} == {".yaml", ".log"}
