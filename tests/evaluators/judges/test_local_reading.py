import subprocess
import sys

import pytest

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.judges.local.claims import claims
from tallygate.evaluators.judges.local.languages import Language, language, languages_of
from tallygate.evaluators.judges.local.method import Method
from tallygate.evaluators.judges.local.passages import Passages, length

FILLER = " ".join(f"Shelf {number} holds spare cables." for number in range(2000))


class Quoting:
    """A model that finds support only in an exact quotation."""

    def __init__(self, *languages):
        self.languages, self.asked = set(languages), []

    def fits(self, evidence, claim):
        return True

    def supports(self, evidence, claim):
        self.asked.append(claim)
        return 5 if claim in evidence else -5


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


def test_a_bare_answer_is_checked_with_its_question():
    [claim] = claims("Paris.", "Where is the Louvre?")
    assert claim.sentence == "Paris."
    assert "Where is the Louvre?" in claim.statement


def test_a_very_long_answer_takes_bounded_work_and_its_invention_is_found():
    model = Quoting(Language.ENGLISH)
    scores = dict(Method("m", lambda _: model).support([FILLER], f"{FILLER} Dragons guard the door.", ""))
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
