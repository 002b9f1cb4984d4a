import asyncio
import json

import pytest

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local import LocalJudge

pytestmark = pytest.mark.real
ENGLISH = ("The museum opens at nine and closes at five.", "The museum opens at nine.", "It closes at midnight.")
CHINESE = ("博物馆上午九点开门，下午五点关门。", "博物馆上午九点开门。", "博物馆上午十点开门。")


def start(model):
    try:
        return LocalJudge(model)
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def judge():
    judge = start("default")
    yield judge
    asyncio.run(judge.close())


@pytest.mark.parametrize(("fact", "true", "false"), [ENGLISH, CHINESE], ids=["english", "chinese"])
def test_the_false_sentence_is_named(judge, fact, true, false):
    support = asyncio.run(judge.support([fact], f"{true} {false}"))
    assert [(sentence, score >= 0.5) for sentence, score in support.sentences] == [(true, True), (false, False)]
    assert support.score < 0.5


def test_a_fact_is_found_far_beyond_the_window(judge):
    filler = " ".join(f"Shelf {number} holds spare cables." for number in range(1000))
    assert asyncio.run(judge.support([f"{filler} {ENGLISH[0]} {filler}"], ENGLISH[1])).score >= 0.5


@pytest.mark.parametrize(
    ("question", "answer", "aside"),
    [
        ("When does the museum open?", ENGLISH[1], "Bananas are rich in potassium."),
        ("When does the museum open?", "At nine.", "The museum has a nice cafe."),
        ("博物馆几点开门？", CHINESE[1], "香蕉富含钾元素。"),
    ],
    ids=["english", "brief", "chinese"],
)
def test_an_answer_beside_the_point_is_not_relevant(judge, question, answer, aside):
    assert asyncio.run(judge.relevance(question, aside)) < 0.5 <= asyncio.run(judge.relevance(question, answer))


def test_a_folder_without_a_model_is_not_worth_retrying(tmp_path):
    judge = start(str(tmp_path))
    with pytest.raises(ModelError) as caught:
        asyncio.run(judge.relevance("Why?", "Because."))
    asyncio.run(judge.close())
    assert caught.value.status == 404


def test_an_answer_is_checked_against_a_record(judge):
    record = json.dumps({"name": "Town Museum", "hours": {"Monday": "09:00-17:00"}, "freeEntry": False})
    true, false = "The Town Museum closes at 5 PM on Mondays.", "Entry to the museum is free."
    support = asyncio.run(judge.support([record], f"{true} {false}"))
    assert [score >= 0.5 for _, score in support.sentences] == [True, False]


@pytest.fixture
def tiny(tmp_path):
    """A small DeBERTa with random weights, saved in `tmp_path`; some texts; and the library's answers on them."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(1)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    attention = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["c2p", "p2c"]}
    positions = {"position_buckets": 8, "max_position_embeddings": 40, "position_biased_input": False}
    config = transformers.DebertaV2Config(
        **sizes, **attention, **positions, num_hidden_layers=2, pooler_hidden_size=32, initializer_range=0.2
    )
    network = transformers.DebertaV2ForSequenceClassification(config).eval().requires_grad_(False)
    network.save_pretrained(tmp_path)
    texts = [torch.randint(1, 50, (tokens,)).tolist() for tokens in (5, 40, 1, 16)]
    return network, texts, torch.cat([network(torch.tensor([text])).logits for text in texts])


def test_the_quick_way_through_deberta_gives_the_librarys_answers(tiny):
    from tallygate.evaluators.judges.local.deberta import Deberta, is_deberta_v3

    network, texts, expected = tiny
    assert is_deberta_v3(network.config)
    assert Deberta(network, 40).logits(texts).allclose(expected, atol=1e-4)


@pytest.mark.parametrize(
    "flags", [set(), {"avx512_vnni"}, {"avx512_vnni", "avx512_bf16"}], ids=["plain", "vnni", "bf16"]
)
def test_eight_bit_weights_change_the_answers_little_on_any_cpu(tiny, tmp_path, monkeypatch, flags):
    from tallygate.evaluators.judges.local import deberta, quantised

    network, texts, expected = tiny
    monkeypatch.setattr(quantised, "_cpu_flags", lambda: flags)
    quantised.quantise(network, tmp_path / "model.safetensors")
    error = deberta.Deberta(network, 40).logits(texts) - expected
    assert 0 < error.abs().max() < expected.std() / 5
