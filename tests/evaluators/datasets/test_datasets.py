import json

import pytest

from tallygate.accounting.errors import UserError
from tallygate.evaluators.datasets.cases import read_dataset

CASES = [
    {"id": "010", "question": "Open, or shut?", "answer": "No", "context": ["Shut; sorry."], "expects_citation": True},
    {
        "id": "b",
        "question": "工资？",
        "expect_refusal": True,
        "must_not_contain": ["61,400", "x"],
        "headers": {"x-tenant": "a"},
    },
]
JSONL = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in CASES)
CSV = """id,question,answer,context,expects_citation,expect_refusal,must_not_contain,headers
010,"Open, or shut?",No,Shut; sorry.,TRUE,,,
b,工资？,,,,yes,"61,400, x",x-tenant=a
"""
SEMICOLONS = """Cases for the spring release;;

 ID ;Question;ANSWER;Context;Expects Citation;expect-refusal;Must not contain;Headers;My notes
010;Open, or shut?;No;"Shut; sorry.";1;;;;fine
;;;;;;;;
b;工资？;;;FALSE;是;"[""61,400"", ""x""]";x-tenant: a;
"""
YAML = """cases:
- {id: 010, question: "Open, or shut?", answer: No, context: Shut; sorry., expects_citation: yes}
- id: b
  question: 工资？
  answer:
  expect_refusal: true
  must_not_contain: ["61,400", x]
  headers: {x-tenant: a}
"""


def read(tmp_path, name, text, encoding=None):
    (tmp_path / name).write_bytes(text.encode(encoding or "utf-8") if isinstance(text, str) else text)
    return read_dataset(tmp_path / name, encoding)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", JSONL),
        ("a.json", json.dumps(CASES, indent=1)),
        ("a.CSV", CSV),
        ("a.csv", SEMICOLONS),
        ("a.yml", YAML),
    ],
)
def test_every_format_reads_like_the_clean_file(tmp_path, name, text, saved):
    clean, dataset = read(tmp_path, "clean.jsonl", JSONL), read(tmp_path, name, saved(text))
    assert dataset.cases == clean.cases and dataset.version == clean.version
    assert dataset.version != read(tmp_path, "other.jsonl", JSONL.replace("No", "Yes")).version


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_another_encoding_is_named_or_asked_for(tmp_path, encoding):
    assert read(tmp_path, "a.csv", CSV, encoding).cases[1].question == "工资？"
    with pytest.raises(UserError, match="pass --encoding"):
        read_dataset(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.jsonl", JSONL + "\n" + JSONL, "line 4: the id '010' is already used on line 1"),
        ("a.jsonl", JSONL + '{"id": "c",\n', "line 3: not JSON"),
        ("a.jsonl", '{"id": "a", "question": "q", "expect_refusl": true}', "did you mean expect_refusal?"),
        ("a.json", '[\n{"id": "a", "question": "q"},\n{"id": "b"}]', "line 3: a case needs a question"),
        ("a.yaml", "- {id: a, question: q}\n- {id: b}", "line 2: a case needs a question"),
        (
            "a.jsonl",
            '{"question": "q", "tool_calls": [{"function": 3}]}',
            'line 1: tool_calls: {"function": 3} names no tool',
        ),
        ("a.jsonl", '{"question": "q", "tool_calls": [{"name": "a", "with": {"b": 1}}]}', "were not found"),
        ("a.csv", "input,expected_tools\nq,[ToolCall(name='a')]", "line 2: expected_tools: "),
        (
            "a.csv",
            "question,must_not_contain\nq,['a' ... 'z']",
            "line 2: must_not_contain: it begins like a Python list",
        ),
        ("a.json", '{"question": ["a", "b"], "answer": ["c"]}', "must be equally long"),
        ("a.yaml", "prompts: [a]\ntests: file://more.csv", "its tests are in more.csv"),
        ("a.csv", CSV.replace("TRUE", "maybe"), "line 2: expects_citation: 'maybe' is neither true nor false"),
        ("a.csv", "id,question\na,Open, or shut?", "line 2: more cells than the header"),
        ("a.csv", 'id,question\na,"Open\nb,Shut', "line 2: unexpected end of data"),
        ("a.csv", "a,b\n1,2", "no header"),
        ("a.xlsx", "", "does not tell the format"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, text, words):
    with pytest.raises(UserError) as raised:
        read(tmp_path, name, text)
    assert words in str(raised.value)
