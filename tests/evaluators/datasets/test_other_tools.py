"""Datasets in the shapes that other tools write."""

import csv
import gzip
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.errors import UserError
from tallygate.evaluators.datasets import literals
from tallygate.evaluators.datasets.cases import read_dataset
from tallygate.evaluators.text import joined
from tests.support import replies

Q, A, R, C = "When do you open?", "At nine.", "Nine", ["Open at nine.", "It's shut, on Sundays."]
OWN = {"question": Q, "context": C, "answer": A, "reference": R}
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": Q}]


def as_csv(rows):
    """Lists and objects come out as Python prints them, as they do from pandas and Ragas."""
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FORMATS = {"a.jsonl": as_jsonl, "a.json": json.dumps, "a.yaml": yaml.safe_dump, "a.csv": as_csv}


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.jsonl"):
        (tmp_path / name).write_text(content if isinstance(content, str) else FORMATS[name](content))
        return read_dataset(tmp_path / name).cases

    return read


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            {
                "user_input": Q,
                "retrieved_contexts": C,
                "reference_contexts": ["x"],
                "reference_context_ids": [1],
                "response": A,
                "reference": R,
            },
            OWN,
        ),
        ({"question": Q, "question_id": 4, "contexts": C, "answer": A, "ground_truth": R, "faithfulness": 0.5}, OWN),
        ({"question": Q, "contexts": C, "answer": A, "ground_truths": [R]}, OWN),
        (
            {
                "input": Q,
                "actual_output": A,
                "expected_output": R,
                "retrieval_context": C,
                "context": ["x"],
                "name": None,
            },
            OWN,
        ),
        ({"input": Q, "actualOutput": A, "expectedOutput": R, "retrievalContext": "|".join(C)}, OWN),
        ({"query": Q, "context": C, "response": A, "ground_truth": R}, OWN),
        ({"问题": Q, "上下文": C, "回答": A, "参考答案": R}, OWN),
        ({"input": ASKED, "ideal": [R, "9"]}, {"messages": ASKED, "reference": "Nine / 9"}),
        ({"item": {"input": Q, "ground_truth": R}, "sample": {"output_text": A}}, OWN | {"context": None}),
        ({"inputs": {"question": Q}, "outputs": {"answer": R}}, {"question": Q, "reference": R}),
        ({"inputs": {"text": Q}, "outputs": {"label": R}}, {"question": Q, "reference": R}),
        ({"input_question": Q, "output_answer": R}, {"question": Q, "reference": R}),
        ({"inputs.question": Q, "inputs.context": C, "outputs.answer": A, "reference.answer": R}, OWN),
        ({"inputs": {"question": Q, "context": C}, "outputs": A, "expectations": {"expected_response": R}}, OWN),
        (
            {
                "inputs": {"messages": [{"type": "human", "data": {"content": Q}}]},
                "outputs": {"output": {"type": "ai", "data": {"content": R}}},
            },
            {"messages": ASKED[1:], "reference": R},
        ),
        (
            {"topic": Q, "__expected1": "icontains: Nine", "__expected2": "not-contains: ten"},
            {"question": Q, "reference": R, "must_not_contain": ["ten"]},
        ),
        (
            {
                "user_input": [
                    {"type": "human", "content": Q},
                    {"type": "ai", "content": "", "tool_calls": [{"name": "hours", "args": {"day": 1}}]},
                    {"type": "tool", "content": C[0]},
                    {"type": "ai", "content": A},
                ],
                "reference_tool_calls": [{"name": "hours", "args": {"day": 1}}],
            },
            {"messages": ASKED[1:], "answer": A, "context": C[:1]}
            | {field: [{"name": "hours", "arguments": {"day": 1}}] for field in ("tool_calls", "expected_tool_calls")},
        ),
        (
            {
                "input": Q,
                "tools_called": [{"name": "a", "inputParameters": {"n": 1}}],
                "expected_tools": [{"name": "a"}],
            },
            {
                "question": Q,
                "tool_calls": [{"name": "a", "arguments": {"n": 1}}],
                "expected_tool_calls": [{"name": "a", "arguments": "*"}],
            },
        ),
    ],
)
def test_another_tools_row_is_the_same_case_in_every_format(read, theirs, ours):
    expected = read([ours])
    for name in FORMATS:
        assert read([theirs], name) == expected, name


def test_cases_under_another_key_or_in_columns(read):
    rows = [OWN, OWN | {"question": "And shut?"}]
    columns = {name: [row[name] for row in rows] for name in OWN}
    from_pandas = {name: dict(enumerate(column)) for name, column in columns.items()}
    for document in ({"examples": rows}, {"goldens": rows}, columns, from_pandas):
        assert read(json.dumps(document), "a.json") == read(yaml.safe_dump(document), "a.yaml") == read(rows)
    assert read(as_jsonl(rows), "a.json") == read(rows)


def test_a_promptfoo_config_and_what_cannot_be_checked_of_it(read, caplog):
    config = """
prompts: ["In {{ language }}: {{question}}"]
defaultTest: {vars: {language: French}, assert: [{type: not-icontains, value: sorry}]}
tests:
- {vars: {question: Hello}, assert: [{type: equals, value: Bonjour}, {type: javascript, value: output.length < 9}]}
- {vars: {question: Salary}, assert: [{type: is-refusal}]}
"""
    hello, salary = read(config, "a.yaml")
    assert hello.messages == [{"role": "user", "content": "In French: Hello"}]
    assert (hello.reference, hello.must_not_contain, salary.expect_refusal) == ("Bonjour", ["sorry"], True)
    assert "not used: 'assert javascript'" in caplog.text


def test_a_made_up_id_stays_with_its_question(read):
    first, second, again = read("question,answer\nA?,1\nB?,2\nA?,3\n", "a.csv")
    assert len({first.id, second.id, again.id}) == 3
    assert [case.id for case in read("Question\nB?\nA?\n", "a.csv")] == [second.id, first.id]


@pytest.mark.parametrize(
    "cell",
    [
        "['a.md', 'b']",
        "['a.md' 'b']",
        "['a.md'\n 'b']",
        "('a.md', \"b\")",
        "{'a.md', 'b'}",
        "[a.md, b]",
        "[‘a.md’, ‘b’]",
        "array(['a.md', 'b'], dtype=object)",
        "[np.str_('a.md'), np.str_('b')]",
        "'a.md', 'b'",
        "a.md|b",
        "a.md; b",
    ],
)
def test_a_list_however_it_is_written(read, cell):
    lists = ("must_not_contain", "forbidden_tools", "expected_sources")
    [case] = read([{"question": Q} | dict.fromkeys([*lists, "tool_calls", "expected_tool_calls"], cell)], "a.csv")
    assert [getattr(case, name) for name in lists] == [["a.md", "b"]] * 3
    assert [call.name for call in case.tool_calls + case.expected_tool_calls] == ["a.md", "b"] * 2


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(" '\"\\\n,[]{}an好") | st.just("nan array("), min_size=1))
def test_what_python_and_numpy_print_is_read_back(texts):
    assert literals.parsed(str(texts)) == literals.parsed(f"[{' '.join(map(repr, texts))}]") == texts


@pytest.mark.parametrize("key", ["arguments", "args", "inputParameters", "input_parameters", "input", "parameters"])
def test_arguments_under_any_usual_name(read, key):
    call = {"name": "get_order", key: {"id": 7}}
    [case] = read([{"question": Q, "expected_tool_calls": [call, {"function": call}, {"functionCall": call}]}])
    assert {(call.name, call.arguments) for call in case.expected_tool_calls} == {("get_order", '{"id": 7}')}


@pytest.mark.parametrize(
    ("context", "shown"),
    [
        ({"hours.md": "Open at nine.", "tea.md": "Two."}, "[hours.md] Open at nine.\n\n[tea.md] Two."),
        (
            [{"page_content": 'Say "九"', "metadata": {"source": "a.md"}}],
            '[a.md] page_content: Say "九"\nmetadata:\n  source: a.md',
        ),
        ({"name": "Cafe", "days": ["Mon", "Tue"], "wifi": False}, "name: Cafe\ndays:\n  - Mon\n  - Tue\nwifi: false"),
        ("['Tis the season] we open at nine.", "['Tis the season] we open at nine."),
    ],
)
def test_all_of_a_context_is_kept(read, context, shown):
    for name in ("a.jsonl", "a.csv"):
        [case] = read([{"question": Q, "context": context}], name)
        assert joined(case.documents()) == shown


KEYS = st.sampled_from(
    [
        "question",
        "input",
        "inputs",
        "outputs",
        "output",
        "reference",
        "ideal",
        "context",
        "vars",
        "assert",
        "type",
        "value",
        "role",
        "content",
        "data",
        "messages",
        "tool_calls",
        "expected_tools",
        "function",
        "name",
        "args",
        "item",
        "tests",
        "prompts",
        "defaultTest",
        "turns",
        "__expected",
        "input_question",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, 3, True, "", "user", "assistant", "ai", "equals", "contains-any", "['a'", "{'a': 1}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=4))
def test_any_shape_is_read_or_refused_by_its_line(tmp_path_factory, document):
    file = tmp_path_factory.getbasetemp() / "any.json"
    file.write_text(json.dumps(document))
    try:
        assert all(case.question or case.messages for case in read_dataset(file).cases)
    except UserError as error:
        assert "line 1" in str(error)


def test_a_leak_in_a_table_from_pandas_fails_the_gate_and_is_named(launch):
    project = launch(serve=False)
    row = {"user_input": "Which file?", "response": "See pay.xlsx", "must_not_contain": ["pay.xlsx", "board.pdf"]}
    (project.folder / "a.csv").write_text(as_csv([row]))
    shown = project.run("eval", "run", "a.csv", "--evaluator", "refusal", status=1).stdout
    assert "Which file?" in shown and "pay.xlsx" in shown


def test_references_are_checked_and_measured_with_no_judge(launch, provider):
    project = launch(serve=False)
    provider.script = replies.chat("<think>Maybe ten?</think>We open at 9.")
    (project.folder / "a.jsonl").write_text(as_jsonl([{"input": ASKED, "ideal": ideal} for ideal in (R, "Ten")]))
    report = project.json("eval", "run", "a.jsonl", "--model", "gpt-4o", "--evaluator", "correctness", status=1)
    assert (report["passed"], report["failed"], report["judge"], len(provider.requests)) == (1, 1, None, 2)

    rows = [
        OWN | {"correct": True, "refused": False},
        OWN | {"answer": "I can't say.", "correct": False, "refused": True},
    ]
    (project.folder / "b.jsonl.gz").write_bytes(gzip.compress(as_jsonl(rows).encode()))
    for options in (["correctness"], ["correctness", "--judge", "local"], ["refusal"]):
        assert project.json("eval", "calibrate", "b.jsonl.gz", "--evaluator", *options)["balanced_accuracy"] == 1
    assert "pass --evaluator correctness or refusal" in project.run("eval", "calibrate", "b.jsonl.gz", status=2).stderr
