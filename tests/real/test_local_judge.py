import asyncio

import pytest

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.judges.local.deberta import remember_positions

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
        ("博物馆几点开门？", CHINESE[1], "香蕉富含钾元素。"),
    ],
    ids=["english", "chinese"],
)
def test_an_answer_beside_the_point_is_not_relevant(judge, question, answer, aside):
    assert asyncio.run(judge.relevance(question, aside)) < 0.5 <= asyncio.run(judge.relevance(question, answer))


def test_a_folder_without_a_model_is_not_worth_retrying(tmp_path):
    judge = start(str(tmp_path))
    with pytest.raises(ModelError) as caught:
        asyncio.run(judge.relevance("Why?", "Because."))
    asyncio.run(judge.close())
    assert caught.value.status == 404


@pytest.mark.parametrize("tokens", [5, 16], ids=["short", "as long as the table of positions"])
def test_remembering_positions_changes_no_answer(tokens):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(1)
    sizes = {"vocab_size": 50, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    attention = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["c2p", "p2c"]}
    config = transformers.DebertaV2Config(**sizes, **attention, position_buckets=8, initializer_range=1.0)
    network, text = transformers.DebertaV2ForSequenceClassification(config).eval(), torch.randint(50, (1, tokens))
    plain = network(text).logits
    remember_positions(network)
    assert network(text).logits.equal(plain)
