"""`tallygate import`, alone and beside results that pass through the proxy."""

import gzip
import json
from decimal import Decimal

import pytest

from tests.support.batches import (
    CLAUDE,
    GPT,
    LINE_COST,
    anthropic_requests,
    anthropic_result,
    jsonl,
    new_id,
    openai_requests,
    openai_result,
    read_results,
    submit,
)

pytestmark = pytest.mark.sql


@pytest.fixture(scope="module")
def proxy(launch_shared, upstreams):
    return launch_shared({"upstreams": upstreams()})


def saved(project, content, name="results.jsonl"):
    (project.folder / name).write_bytes(content)
    return name


@pytest.mark.parametrize("requests", [openai_requests, anthropic_requests])
@pytest.mark.parametrize("clue", ["custom ids", "name", "flag", "later read"])
def test_imported_lines_find_their_submitter_and_are_booked_once(proxy, batches, requests, clue):
    user = new_id("user-")
    made = submit(proxy, requests(new_id("a"), "b", "late"), {"x-tallygate-user": user})
    batch_id = proxy.booked(made).response_id
    batch = batches.finish(batch_id)
    file_ids = [batch.get("output_file_id", batch_id), batch.get("error_file_id")]
    lines = b"".join(batches.files.get(file_id, b"") for file_id in file_ids).splitlines(keepends=True)
    before = len(proxy.calls(model=GPT) + proxy.calls(model=CLAUDE))
    name = f"{batch_id}_output (1).jsonl" if clue == "name" else "results.jsonl"
    content = b"".join(lines if clue == "custom ids" else lines[1:])
    [counts] = proxy.json("import", saved(proxy, content, name), *(["--batch", batch_id] if clue == "flag" else []))
    assert counts["batch_id"] == (None if clue == "later read" else batch_id) and counts["already_booked"] == 0
    assert proxy.booked(made).outcome == ("ok" if clue == "custom ids" else "pending")

    read_results(proxy, batch_id)
    for _ in range(2):
        proxy.booked(proxy.http.get("/v1/models"))
    assert proxy.json("import", saved(proxy, b"".join(lines)))[0]["booked"] == 0
    booked = proxy.calls(batch=batch_id)
    assert [(line.user, line.flags) for line in booked] == [(user, ())] * 3
    assert len(proxy.calls(model=GPT) + proxy.calls(model=CLAUDE)) == before + 3
    assert sum(Decimal(line.cost) for line in booked) == sum(batches.bill.values()) and proxy.booked(made).cost == "0"


def test_a_file_is_the_same_however_it_was_saved(launch):
    project = launch(serve=False)
    content = jsonl(map(anthropic_result, anthropic_requests("a", "b", "late")))
    assert "Booked 3 lines" in project.run("import", saved(project, content)).stderr
    for name, copy, flags in [
        ("notepad.txt", b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"), []),
        ("packed.jsonl.gz", gzip.compress(content), []),
        ("powershell.jsonl", content.decode().encode("utf-16"), ["--encoding", "utf-16"]),
    ]:
        [counts] = project.json("import", saved(project, copy, name), *flags)
        assert (counts["booked"], counts["already_booked"]) == (0, 3)
    # The config has no upstream for Anthropic, whose prices apply all the same.
    assert sum(Decimal(line.cost) for line in project.calls()) == 2 * LINE_COST[CLAUDE]


def test_a_line_from_elsewhere_has_the_date_of_its_reply(launch):
    project, line = launch(serve=False), openai_result(openai_requests("a")[0])
    line["response"]["body"]["created"] = 1_780_000_000
    project.run("import", saved(project, jsonl([line])))
    [call] = project.calls()
    assert (call.started_at[:10], Decimal(call.cost), call.upstream) == ("2026-05-28", LINE_COST[GPT], "main")


def test_bad_files_are_named_and_whole_lines_are_kept(launch):
    project, results = launch(serve=False), list(map(openai_result, openai_requests("a", "b")))
    for content, cause in [
        (b"", "is empty"),
        (jsonl(openai_requests("a")), "requests"),
        (json.dumps(results, indent=2).encode(), "one whole JSON object"),
        (jsonl(results).decode().encode("utf-16"), "--encoding"),
        (
            jsonl(results)[:-20],
            "booked 1 line of an unknown batch, but 1 line cannot be read, the first at results.jsonl:2",
        ),
    ]:
        assert cause in project.mistake("import", saved(project, content))
    assert "cannot read" in project.mistake("import", "missing.jsonl")
    assert project.json("import", saved(project, jsonl(results)))[0]["booked"] == 1


def test_a_bill_is_said_to_differ_by_a_pending_batch_until_that_is_imported(launch, batches):
    proxy = launch()
    submitter = proxy.booked(submit(proxy, openai_requests(*map(str, range(8)))))
    results = batches.files[batches.finish(submitter.response_id)["output_file_id"]]
    day = submitter.started_at[:10]
    bill = saved(proxy, f"date,model,cost\n{day},{GPT},{batches.bill[GPT]}\n{day},o3,5\n".encode(), "bill.csv")

    def causes():
        rows = proxy.json("reconcile", bill, status=1)["rows"]
        return {row["model"]: row["cause"] for row in rows if row["model"]}

    assert causes() == {GPT: "unpriced_calls", "o3": "bypassed_proxy"}
    proxy.run("import", saved(proxy, results))
    assert causes() == {GPT: None, "o3": "bypassed_proxy"}
