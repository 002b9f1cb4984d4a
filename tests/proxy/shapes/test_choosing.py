"""On a busy day only a share of the calls is examined."""

from collections import defaultdict
from types import SimpleNamespace

import pytest

from tallygate.proxy.dialects.bedrock.invoke import Invoke
from tallygate.proxy.dialects.bedrock.other import BedrockEmbedding
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.gemini.embedding import GeminiEmbedding
from tallygate.proxy.dialects.gemini.generating import GeminiGenerating
from tallygate.proxy.dialects.ollama import OllamaGenerate
from tallygate.proxy.shapes.choosing import Chooser


def attempt(*words, day="2026-06-01"):
    messages = [{"role": "system", "content": "Help."}, *({"role": "user", "content": text} for text in words)]
    request = SimpleNamespace(dialect=Chat(), body=SimpleNamespace(json={"messages": messages}))
    return SimpleNamespace(request=request, started_at=f"{day}T08:00:00.000000Z")


@pytest.mark.parametrize("distinct_openings", [1, 10**6])
def test_few_calls_are_examined_and_they_stand_for_all(distinct_openings):
    chooser = Chooser()
    weights = [chooser.weight_of(attempt(f"Question {n % distinct_openings}")) for n in range(40_000)]
    assert weights[:2000] == [1] * 2000 and sum(map(bool, weights)) < 7000
    assert sum(weights) == pytest.approx(40_000, rel=0.1)
    assert chooser.weight_of(attempt("Good morning", day="2026-06-02")) == 1


def test_every_worker_takes_or_leaves_a_conversation_whole():
    workers = [Chooser(), Chooser()]
    for worker in workers:
        for n in range(4000):
            worker.weight_of(attempt(str(n)))
    weights = defaultdict(set)
    for turn in range(4):
        for n in range(200):
            weights[n].add(workers[turn % 2].weight_of(attempt(f"Opening {n}", *["More"] * turn)))
    assert {tuple(seen) for seen in weights.values()} == {(0,), (4,)}


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (GeminiGenerating(), {"contents": [{"parts": [{"text": "Hello"}]}, {"parts": [{"text": "More"}]}]}),
        (GeminiGenerating(), {"contents": {"parts": {"text": "Hello"}}}),
        (GeminiEmbedding("embedContent", "content"), {"content": {"parts": [{"text": "Hello"}]}}),
        (
            GeminiEmbedding("batchEmbedContents", "requests"),
            {"requests": [{"content": {"parts": [{"text": "Hello"}]}}]},
        ),
        (OllamaGenerate(), {"system": "Help.", "prompt": "Hello"}),
        (Invoke(), {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}),
        (Invoke(), {"inputText": "Hello"}),
        (BedrockEmbedding(), {"inputText": "Hello"}),
    ],
)
def test_the_first_words_are_found_in_every_api(dialect, body):
    assert dialect.first_words(body) == "Hello"
