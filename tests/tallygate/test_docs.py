"""The manual's examples run, and its references are the code's."""

import re
import shlex

import pytest
import yaml

from tallygate.config import Config
from tests.support import replies
from tests.support.references import DOCS, REFERENCES, every_command
from tests.tallygate.test_pytest_plugin import pytest_in

pytestmark = pytest.mark.no_sql
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("name", REFERENCES)
def test_the_references_are_current(name):
    assert (DOCS / name).read_text() == REFERENCES[name](), "run `make docs`"


def test_every_config_example_is_valid():
    assert len([Config.model_validate(yaml.safe_load(block)) for block in blocks("yaml")]) > 5


def test_every_command_line_parses():
    commands = dict(every_command())
    lines = [
        found for block in blocks("sh") for found in re.findall(r"(?:^|[ /])(tallygate [a-z].*)", block, re.MULTILINE)
    ]
    for line in lines:
        [words] = [words for words in commands if f"{line} ".startswith(f"{words} ")]
        commands[words].make_context(words, shlex.split(line.removeprefix(words), comments=True))
    assert len(lines) > 20


@pytest.mark.slow  # it imports three SDKs
@pytest.mark.parametrize(
    "example", blocks("python", [DOCS / "connecting.md"]), ids=["openai", "anthropic", "langchain"]
)
def test_each_client_example_names_its_customer_and_run(proxy, provider, monkeypatch, example):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "sk-caller")
    before = len(proxy.calls())
    exec(example.replace("http://127.0.0.1:8400", proxy.origin), {})
    call = proxy.calls(before + 1)[-1]
    assert (call.outcome, call.user, call.session) == ("ok", "customer-7", "run-42")


def test_the_library_examples_hold():
    examples = blocks("python", [DOCS / "evaluation.md", DOCS / "context-budget.md"])
    for example in examples:
        exec(example, {})
    assert len(examples) == 2 and all("assert " in example for example in examples)


@pytest.mark.slow
def test_the_pytest_example_passes(launch, provider):
    provider.script = replies.chat("yes")
    [example] = blocks("python", [DOCS / "gate.md"])
    assert "1 passed" in pytest_in(launch({"evaluation": {"judge": "j"}}, serve=False), "--evaluation", tests=example)


def test_every_public_column_is_described(launch):
    database = launch({"database": "tallygate.db"}, serve=False).database
    sql = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    names = {name for row in database.query(sql) if not row[0].startswith("_") for name in row}
    assert names - set(re.findall(r"`(\w+)`", (DOCS / "reports.md").read_text())) == set()


def test_every_link_leads_somewhere_and_every_page_is_listed():
    links = {
        (page.parent / target).resolve()
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    }
    assert [link for link in links if not link.exists()] == [] and set(PAGES[1:]) <= links


def test_every_link_to_a_section_finds_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
    ]
    assert links and [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_every_source_file_that_a_page_names_is_there():
    pattern = r"`((?:accounting|benchmarks|evaluators|examples|proxy|tallygate|tests)/[a-z_/.]*)`"
    named = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert named and [path for path in named if not (DOCS.parent / path).exists()] == []
