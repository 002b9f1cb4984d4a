"""A case is asked and judged as a live call would be, whichever API its messages are written for."""

import json

import pytest

from tests.support import replies

FACT, ASKED = "The lido opened in 1936.", "When did it open?"
USER = {"role": "user", "content": ASKED}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": FACT}}
WITH_DOCUMENT = [{"role": "user", "content": [DOCUMENT, {"type": "text", "text": ASKED}]}]
CASES = {
    "document": {"messages": WITH_DOCUMENT},
    "tool_result": {"messages": [USER, {"role": "user", "content": [{"type": "tool_result", "content": FACT}]}]},
    "function_output": {"messages": [USER, {"type": "function_call_output", "call_id": "a", "output": FACT}]},
    "object": {"messages": [USER, {"role": "tool", "content": {"found": FACT}}]},
    "rows": {"messages": [USER, {"role": "tool", "content": [{"found": FACT}]}]},
    "untyped_part": {"messages": [USER, {"role": "tool", "content": [{"text": FACT}]}]},
    "system_field": {"api": "messages", "messages": [USER], "request": {"system": FACT}},
    "exported": {"api": "messages", "messages": [USER], "request": {"messages": WITH_DOCUMENT}},
}


@pytest.fixture
def project(launch):
    return launch({"evaluation": {"judge": "gpt-4o-mini", "evaluators": ["fact_check"]}}, serve=False)


def write(project, cases):
    (project.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    return "cases.jsonl"


def test_the_judge_is_shown_documents_and_tool_results(project, provider):
    provider.script = lambda seen: replies.chat("yes" if FACT in seen.json["messages"][-1]["content"] else "no")
    cases = [{"id": name, "answer": "In 1936.", **case} for name, case in CASES.items()]
    assert project.json("eval", "run", write(project, cases))["passed"] == len(CASES)


def test_a_case_that_nothing_applies_to_says_why(project):
    said = project.run("eval", "run", write(project, [{"question": ASKED, "answer": "In 1936."}]), status=1).stdout
    assert "There is no context to check against" in " ".join(said.split())


def test_a_case_is_put_in_the_prompt_field_of_its_api(project, provider):
    provider.script = lambda seen: replies.whole(replies.message_body())
    cases = [
        {"api": "messages", "messages": WITH_DOCUMENT, "request": {"max_tokens": 9}},
        {"api": "responses", "question": ASKED},
        {"api": "completions", "question": ASKED, "context": FACT},
    ]
    project.run("eval", "run", write(project, cases), "--model", "m", "--evaluator", "citations", status=1)
    sent = {seen.path: seen.json for seen in provider.requests}
    assert sent["/v1/messages"] == {"model": "m", "max_tokens": 9, "messages": WITH_DOCUMENT}
    assert sent["/v1/responses"]["input"] == [USER]
    assert sent["/v1/completions"]["prompt"].endswith(f"{FACT}\n\n{ASKED}")


def test_explain_points_from_a_runs_call_to_the_run(project, provider):
    provider.script = lambda seen: replies.chat("yes")
    report = project.json("eval", "run", write(project, [{"question": ASKED, "context": FACT, "answer": "In 1936."}]))
    [call] = project.json("calls")
    assert report["run_id"] in project.run("eval", "explain", call["id"]).stderr
