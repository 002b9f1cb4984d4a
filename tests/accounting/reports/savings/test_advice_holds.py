"""Takes the report's advice, and compares the bills. The provider is scripted to follow the published cache rules."""

import pytest

from tests.support import wasteful_apps as apps
from tests.support.caching_provider import CachingScript

pytestmark = pytest.mark.no_sql
CASES = [
    (apps.no_cache_control, "uncached_prefix", "have no `cache_control`"),
    (apps.no_cache_control_before_records, "uncached_prefix", "have no `cache_control`"),
    (apps.conversation_without_cache_control, "uncached_prefix", "follows the conversation"),
    (apps.only_the_system_prompt_marked, "uncached_prefix", "follows the conversation"),
    (apps.mark_after_what_changes, "uncached_prefix", "not at the end of the part that repeats"),
    (apps.examples_without_cache_control, "uncached_prefix", "last block that all the calls share"),
    (apps.timestamp_before_a_mark, "uncached_prefix", "at the start of the system prompt"),
    (apps.timestamp_first, "uncached_prefix", "at the start of the system prompt"),
    (apps.timestamp_in_one_long_line, "uncached_prefix", "such as a timestamp"),
    (apps.timestamp_in_chinese, "uncached_prefix", "such as a timestamp"),
    (apps.id_after_the_introduction, "uncached_prefix", "tokens into the prompt"),
    (apps.question_before_the_document, "uncached_prefix", "at the start of the first message"),
    (apps.timestamp_in_a_conversation, "uncached_prefix", "such as a timestamp"),
    (apps.shuffled_tools, "uncached_prefix", "tool definitions or their order"),
    (apps.marked_one_off_documents, "unread_cache_write", "Take the cache marks"),
    (apps.marked_one_off_tails, "unread_cache_write", "drop the later ones"),
]


@pytest.fixture(scope="module")
def claude_and_gpt(launch_shared, module_provider):
    anthropic = {"base_url": module_provider.url, "provider": "anthropic", "models": ["claude-*"]}
    upstreams = {"anthropic": anthropic, "openai": {"base_url": module_provider.url, "provider": "openai"}}
    return launch_shared({"upstreams": upstreams, "listen": {"port": 0, "workers": 2}})


@pytest.fixture
def send(claude_and_gpt, provider):
    """Sends requests to a cold cache, each on a new connection and so to any worker. Gives their cost and entries."""

    def send(requests, **tags):
        provider.script = CachingScript()
        headers = {"connection": "close", "x-tallygate-tags": ",".join(map("=".join, tags.items()))}
        sent = [claude_and_gpt.post(path, body, headers) for path, body in requests]
        calls = [claude_and_gpt.booked(reply) for reply in sent]
        report = claude_and_gpt.json("report", "savings", "--since", calls[0].started_at)
        return sum(float(call.cost) for call in calls), report["rows"]

    return send


@pytest.mark.parametrize(("app", "kind", "words"), CASES, ids=[app.__name__ for app, _, _ in CASES])
def test_the_saving_is_within_15_percent_of_the_one_predicted(send, app, kind, words):
    cost, [entry] = send(app(mended=False), feature="bot")
    mended_cost, further_advice = send(app(mended=True))
    print(f"{app.__name__}: saved {(cost - mended_cost) / float(entry['amount']):.3f} of the prediction")
    assert (entry["kind"], entry["currency"]) == (kind, "USD") and "tag:feature=bot" in entry["where"]
    assert words in f"{entry['evidence']} {entry['advice']}"
    assert cost - mended_cost == pytest.approx(float(entry["amount"]), rel=0.15)
    assert further_advice == []


def test_a_prefix_under_the_models_minimum_gets_no_advice(send):
    def requests(model):
        return [apps.claude(apps.prose("rules", 2400), apps.user(str(n)), model=model) for n in range(5)]

    assert send(requests("claude-haiku-4-5"))[1] == []
    assert [entry["kind"] for entry in send(requests(apps.CLAUDE))[1]] == ["uncached_prefix"]


def test_prompts_that_share_little_get_no_advice(send):
    assert send(apps.chat(apps.prose("rules", 200), apps.user(apps.prose(n, 3000))) for n in range(8))[1] == []


def test_a_short_prefix_is_not_taken_for_a_long_one_because_dense_text_follows(send):
    assert send(apps.chat(apps.prose("rules", 660), apps.user(apps.records(n, 60))) for n in range(8))[1] == []


def test_unused_tools_are_priced_as_the_cache_bills_them(send, provider):
    def requests(tools):
        tools = [apps.tool(name) for name in tools]
        return [apps.chat(apps.prose("rules", 1500), apps.user(apps.prose(n, 60)), tools=tools) for n in range(12)]

    cost, [entry] = send(requests(["refund", "escalate", "translate"]))
    assert entry["kind"] == "unused_tools" and "escalate, refund, translate" in entry["advice"]
    assert cost - send(requests([]))[0] == pytest.approx(float(entry["amount"]), rel=0.15)


def test_taking_all_the_advice_saves_the_sum_of_the_entries(send):
    def requests(mended):
        tools = [] if mended else [apps.tool(f"tool_{n}") for n in range(6)]
        for path, body in apps.no_cache_control(mended):
            yield from [(path, body | {"tools": tools})] * (1 if mended else 2)

    cost, entries = send(requests(mended=False))
    assert [entry["kind"] for entry in entries] == ["duplicate_request", "uncached_prefix", "unused_tools"]
    predicted = sum(float(entry["amount"]) for entry in entries)
    assert cost - send(requests(mended=True))[0] == pytest.approx(predicted, rel=0.05)
