import json
import random
import subprocess
import sys

import pytest

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.judges.local.claims import claims
from tallygate.evaluators.judges.local.languages import Language, language, languages_of
from tallygate.evaluators.judges.local.method import Method
from tallygate.evaluators.judges.local.passages import Passages, length
from tallygate.evaluators.judges.local.records import as_prose
from tallygate.evaluators.judges.local.scoring import default_weights, score, sentence_scores
from tallygate.evaluators.judges.local.signs import Wording

FILLER = " ".join(f"Shelf {number} holds spare cables." for number in range(2000))


class Quoting:
    """A model that finds support only in an exact quotation."""

    def __init__(self, *languages):
        self.languages, self.asked = set(languages), []

    def fits(self, evidence, claim):
        return True

    def supports(self, pairs):
        self.asked += [claim for _, claim in pairs]
        return [5 if claim in evidence else -5 for evidence, claim in pairs]


def test_evidence_is_gathered_from_far_apart_and_kept_in_order():
    documents = [f"Ada founded the mill. {FILLER}", f"{FILLER} The mill closed in 1931."]
    evidence = Passages(documents).about("The mill, closed in 1931, was founded by Ada.", 40)
    assert evidence.startswith("Ada founded the mill.")
    assert evidence.endswith("The mill closed in 1931.")
    assert length(evidence) <= 40


def test_chinese_evidence_is_found_without_spaces():
    document = "仓库里存放着备用电缆。" * 500 + "退款在七天内到账。" + "大厅每天清扫一次。" * 500
    assert "退款在七天内到账。" in Passages([document]).about("退款需要七天。", 40)


def test_a_document_without_full_stops_is_still_cut():
    evidence = Passages(["word " * 5000 + "needle " + "word " * 5000]).about("a needle", 130)
    assert "needle" in evidence
    assert length(evidence) <= 130


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Los Angeles and Las Vegas have a café.", Language.ENGLISH),
        ("42", Language.ENGLISH),
        ("请用 Docker 部署这个服务。", Language.CHINESE),
        ("東京は日本の首都です。", Language.OTHER),
        ("Москва стоит на реке.", Language.OTHER),
        ("La tour est dans le centre de Paris.", Language.OTHER),
        ("Die Lieferung ist nicht im Preis enthalten.", Language.OTHER),
    ],
)
def test_languages_are_told_apart(text, expected):
    assert language(text) == expected


def test_stray_characters_do_not_make_a_vocabulary_chinese():
    assert languages_of(["the", *"中文的"]) == {Language.ENGLISH}
    assert Language.CHINESE in languages_of(map(chr, range(0x4E00, 0x7000)))


def test_greetings_and_headings_are_not_checked():
    found = claims("Sure!\n## The opening hours\nHere they are:\nWe open at nine.\nPrice: $5", "")
    assert [claim.sentence for claim in found] == ["We open at nine.", "Price: $5"]


@pytest.mark.parametrize(
    ("answer", "statements"),
    [
        ("Based on the provided passages, we open at nine.", ["We open at nine."]),
        ("1. **Hours:** we open at nine (Passage 2).", ["Hours: we open at nine."]),
        ("The article also notes that we open at nine.", ["We open at nine."]),
        ("We open at nine. I hope this helps! Would you like to book a table?", ["We open at nine."]),
        ("The documents do not mention parking.", []),
        ("I'm sorry, but I don't know.", []),
        ("The context doesn't say, but parking is free.", ["Parking is free."]),
        ("Let me know within 14 days for a refund.", ["Let me know within 14 days for a refund."]),
        ("The contract does not include parking.", ["The contract does not include parking."]),
        ("根据提供的资料，我们九点开门。希望对您有帮助！", ["我们九点开门。"]),
        ("资料中没有提到停车，但停车是免费的。", ["停车是免费的。"]),
    ],
)
def test_only_what_is_said_about_the_world_is_checked(answer, statements):
    assert [claim.statement for claim in claims(answer, "When do you open?")] == statements


@pytest.mark.parametrize("written", [json.dumps, lambda record: json.dumps(record, indent=2), repr])
def test_a_record_is_read_as_prose_however_it_is_written(written):
    record = {"name": "Jo's {bar}", "outdoorSeating": False, "wifi": None, "hours": {"Monday": "17:0-22:30"}}
    assert as_prose(f"Found: {written(record)} That is all.").splitlines() == [
        "Found: ",
        "name: Jo's {bar}; no outdoor seating.",
        "Hours: monday: 5:00 PM to 10:30 PM (17:0-22:30).",
        " That is all.",
    ]


@pytest.mark.filterwarnings("ignore:.*invalid .*escape")
def test_text_that_only_looks_like_a_record_loses_no_word():
    chance = random.Random(1)
    scraps = ['{"', "{'", '"', "'", "}", "[", "]", ":", ",", " ", "\n", "1", '"a"', "\\", "\0"]
    for _ in range(2000):
        assert as_prose("".join(chance.choices(scraps, k=12)) + " needle").endswith(" needle")
    for text in ('{"a": ' * 5000, '{"a": ' * 5000 + "1" + "}" * 5000, '{"a": __import__("os")}'):
        assert as_prose(text) == text


def test_a_number_is_new_only_if_its_value_is():
    wording = Wording(["Ada paid $1,200 for twelve chairs."])
    assert wording.novelty("For 12 chairs, Ada paid 1200.")["new_count"] == 0
    changed = wording.novelty("For 14 chairs, Eve paid 1200.")
    assert (changed["new_number"], changed["new_name"]) == (1, 1)


def test_the_large_model_reads_only_the_claims_most_in_doubt():
    models = {}
    method = Method("default", lambda name: models.setdefault(name, Quoting(Language.ENGLISH)))
    inventions = ["Dragons guard the door.", "Trolls charge a toll."]
    reading = method.support(
        [FILLER], f"Shelf 7 holds spare cables. {' '.join(inventions)} Shelf 9 holds spare cables.", ""
    )
    small, large = models.values()
    assert (len(small.asked), sorted(large.asked)) == (4, inventions)
    assert [
        sentence for sentence, each in sentence_scores(reading, default_weights()).items() if each < 0.5
    ] == inventions


def test_an_answer_in_another_language_than_its_documents_is_not_blamed_for_new_words():
    model = Quoting(*Language)
    model.supports = lambda pairs: [2] * len(pairs)
    reading = Method("default", lambda _: model).support(["We open at nine."], "我们每天早上开门营业。", "")
    assert score(reading, default_weights()) > 0.5


@pytest.mark.parametrize(("days", "odds", "passes"), [("七", -1, True), ("十五", -1, False)])
def test_shared_words_do_not_outweigh_a_changed_number_in_chinese(days, odds, passes):
    model = Quoting(*Language)
    model.supports = lambda pairs: [odds]
    policy = "顾客收到商品以后，可以在{}天之内向门店申请退货并获得全额退款。"
    reading = Method("default", lambda _: model).support([policy.format("七")], policy.format(days), "")
    assert (score(reading, default_weights()) >= 0.5) == passes


def test_a_bare_answer_is_checked_with_its_question():
    [claim] = claims("Paris.", "Where is the Louvre?")
    assert claim.sentence == "Paris."
    assert "Where is the Louvre?" in claim.hypothesis()


def test_a_very_long_answer_takes_bounded_work_and_its_invention_is_found():
    model = Quoting(Language.ENGLISH)
    scores = sentence_scores(
        Method("m", lambda _: model).support([FILLER], f"{FILLER} Dragons guard the door.", ""), {}
    )
    assert len(model.asked) == 32
    assert scores["Dragons guard the door."] < 0.5


@pytest.mark.parametrize(
    ("document", "answer"), [("We open at nine.", "九点开门。"), ("九点开门。", "We open at nine.")]
)
def test_an_english_model_does_not_guess_at_chinese(document, answer):
    with pytest.raises(CannotRead, match="cannot read Chinese"):
        Method("m", lambda _: Quoting(Language.ENGLISH)).support([document], answer, "")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"pip install '.\[local\]'"):
        LocalJudge()


def test_importing_loads_no_model_library():
    check = (
        "import sys, tallygate.evaluators.judges.local.child; assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
