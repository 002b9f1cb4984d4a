import csv
import re
import shlex

import pytest

from tests.support.process import run


@pytest.mark.slow
def test_the_demo_needs_nothing_says_that_it_is_scripted_and_leaves_nothing(launch, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    demo = launch(env={"TMPDIR": str(scratch), "TIKTOKEN_CACHE_DIR": str(tmp_path)}, serve="later")
    with (tmp_path / "out").open("w") as out:
        demo.start("demo", stdout=out)
    shown = (tmp_path / "out").read_text()
    assert shown.count("(scripted provider and verdicts)") == 5 and "gpt-4o-mini" in shown and "corrected" in shown
    assert "uncached_prefix" in shown and "such as a timestamp" in demo.http.get("/ui/savings").text
    assert [
        task["tools"] for task in csv.DictReader(demo.http.get("/ui/tasks?only=looped&csv=tasks").text.splitlines())
    ] == ['{"track_parcel": 11, "find_order": 1}']
    assert "gpt-4o-2024-08-06" in demo.http.get("/ui").text
    for page in set(re.findall(r'href="(/ui[a-z/]*)"', demo.http.get("/ui").text)):
        reply = demo.http.get(page)
        assert reply.status_code == 200 and "are scripted" in reply.text
    newest = re.search(r'href="(/ui/runs/\w{16})"', demo.http.get("/ui/runs").text)[1]
    assert "It is worse than the baseline" in demo.http.get(newest).text
    command = shlex.split(re.search(r"tallygate (report --db .+)", demo.log)[1])
    assert "gpt-4o-mini" in run(*command, cwd=scratch).stdout and "deleted when the demo stops" in demo.log
    demo.stop()
    assert (demo.process.returncode, list(scratch.iterdir())) == (0, [])


def test_help_names_every_command(tmp_path):
    assert {"serve", "demo", "ui", "eval", "keys"} <= set(run("--help", cwd=tmp_path).stdout.split())
