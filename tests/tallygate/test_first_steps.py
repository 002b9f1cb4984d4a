"""Runs the commands of docs/first-steps.md as a reader would, and compares what they print with what the page shows."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.process import eventually
from tests.support.references import DOCS

PAGE = (DOCS / "first-steps.md").read_text()
STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
OPENAI, PROXY = "https://api.openai.com/v1", "http://127.0.0.1:8400"
INVENTION = "Yes, dogs travel free of charge."
ANSWERS = {"When does": "It leaves at 7:15.", "What does": "A ticket costs 12 euros.", "my dog": INVENTION}
IDS_AND_TIMES = re.compile(r"\b[0-9a-f]{16,30}\b|\d\d-\d\d \d\d:\d\d|\d:\d\d:\d\d|\b[\d,.]+m?s\b")


def script(seen):
    prompt = seen.json["messages"][-1]["content"]
    if "<claim-" not in prompt:
        [answer] = [answer for words, answer in ANSWERS.items() if words in prompt]
        return reply(answer, 36, 9)
    if INVENTION in prompt:
        return reply(json.dumps({"reason": "The context does not mention dogs.", "verdict": "no"}), 310, 20)
    return reply(json.dumps({"reason": "The context says so.", "verdict": "yes"}), 310, 20)


def reply(text, tokens_in, tokens_out):
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    return replies.chat(text, usage, "gpt-4o-mini")


def steady(output):
    """The words of each line, less what differs from run to run. A table's widths follow from those."""
    return [re.sub("[─━]+", "─", IDS_AND_TIMES.sub("…", line)).split() for line in output.splitlines()]


class Reader:
    """Follows the page with its two addresses changed: OpenAI's to the scripted provider, and 8400 to a free port."""

    def __init__(self, proxy, provider):
        self.proxy = proxy
        self.provider = provider
        self._origin = ""

    def follow(self, commands):
        return self._serve() if commands == "tallygate serve\n" else self._run(commands)

    def _serve(self):
        self.proxy.stop()
        self.proxy.start("serve", "--port", "0")
        for app in self.proxy.folder.glob("*.py"):
            app.write_text(app.read_text().replace(self._origin, self.proxy.origin))
        self._origin = self.proxy.origin
        return self.proxy.log.replace(self._origin, PROXY).replace(str(self.proxy.folder), "/home/you/first-steps")

    def _run(self, commands):
        commands = commands.replace(OPENAI, self.provider.url).replace(PROXY, self._origin)
        commands = commands.replace("upstreams:", "local_servers: []\nupstreams:")  # no looking at the usual ports
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | self.proxy.env | {"PATH": path, "COLUMNS": "100"}
        shown = subprocess.check_output(
            ["bash", "-c", commands], cwd=self.proxy.folder, env=env, stderr=subprocess.STDOUT, text=True, timeout=120
        )
        if "python ask.py" in commands:
            eventually(self._is_booked_and_judged)
        return shown

    def _is_booked_and_judged(self):
        calls = self.proxy.calls()
        sampled = [call for call in calls if call.sample_probability]
        return len(calls) == len(self.provider.requests) and all(self.proxy.scores(call.id) for call in sampled)


@pytest.mark.slow
def test_the_walk_prints_what_the_page_shows(launch, provider):
    provider.script = script
    reader = Reader(launch({"database": "tallygate.db"}, {"OPENAI_API_KEY": "sk-reader"}, serve="later"), provider)
    # Installing is left to .ci/run, which does it in a fresh environment.
    steps = STEP.findall(PAGE.partition("\n## 2. ")[2])
    for commands, on_the_page in steps:
        printed = reader.follow(commands)
        assert steady(printed) == steady(on_the_page), f"after\n{commands}\nthe page should show\n{printed}"
    assert sum(bool(shown) for _, shown in steps) == PAGE.count("```text") > 5
