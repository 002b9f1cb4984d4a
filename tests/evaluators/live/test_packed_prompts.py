"""Prompts that a framework has packed: described fields, chat templates and pasted histories."""

import pytest

from tallygate.accounting.transcript import Message, Transcript
from tallygate.evaluators.live.context import material_of

FACT, CLAIM, ASKED = "The lido opened in 1936.", "Ada Quill built it.", "When did it open?"


def found(*messages):
    request = material_of(Transcript(list(messages), "An answer.")).request
    return request.user_text, [document.text for document in request.documents]


@pytest.mark.parametrize("passages", [[FACT], []])
def test_a_description_of_the_fields_is_no_evidence(passages):
    described = (
        "Your input fields are:\n1. `context` (str): what was found\n2. `question` (str):\n\n"
        "[[ ## context ## ]]\n{context}\n\n[[ ## question ## ]]\n{question}\n\nSo your objective is: \n  Be brief."
    )
    filled = f"[[ ## context ## ]]\n{''.join(passages)}\n\n[[ ## question ## ]]\n{ASKED}\n\n"
    filled += "Respond with `[[ ## answer ## ]]`."
    assert found(Message("system", described), Message("user", filled)) == (ASKED, passages)


def test_parts_may_be_joined_by_semicolons():
    assert found(Message("user", f"Be brief. Context: {FACT}; Question: {ASKED}; Answer:")) == (ASKED, [FACT])


@pytest.mark.parametrize(
    "history",
    [
        f"Chat History:\nHuman: Who built it?\nAssistant: {CLAIM}",
        f"## Conversation history\n\nUser: Who built it?\n\nAI: {CLAIM}\nShe was 30.",
        f"<chat_history>\nUSER: Who built it?\nASSISTANT: Well.\n\n{CLAIM}\n</chat_history>",
        f"对话历史：\n用户：谁建的？\n助手：{CLAIM}",
    ],
)
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_the_models_answers_in_a_pasted_history_are_no_evidence(history, gap):
    context, question = f"Context:\n{FACT}", f"Question: {ASKED}"
    assert found(Message("user", gap.join([context, history, question]))) == (ASKED, [FACT])
    assert found(Message("user", gap.join([history, context, question]))) == (ASKED, [FACT])
    assert found(Message("system", f"Be brief.{gap}{history}"), Message("user", ASKED)) == (ASKED, [])


def test_a_history_may_end_in_the_question():
    prompt = f"Be kind.\n\nCurrent conversation:\nHuman: Who built it?\nAI: {CLAIM}\nHuman: {ASKED}\nAI:"
    assert found(Message("user", prompt)) == (ASKED, [])


@pytest.mark.parametrize(
    "passage",
    [f"## History\n{FACT}", f"User: Who built it?\nAssistant: {CLAIM}", "A turn opens with <|im_start|>user."],
)
def test_a_passage_that_only_looks_packed_stays_whole(passage):
    assert found(Message("user", f"<context>\n{passage}\n</context>\n{ASKED}")) == (ASKED, [passage])


@pytest.mark.parametrize(
    ("opens", "closes"),
    [("<|im_start|>{}\n", "<|im_end|>\n"), ("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>")],
)
def test_a_chat_template_is_read_as_its_turns(opens, closes):
    turns = [("system", f"Context:\n{FACT}"), ("user", "Who built it?"), ("assistant", CLAIM), ("user", ASKED)]
    prompt = "".join(opens.format(role) + text + closes for role, text in turns) + opens.format("assistant")
    assert found(Message("user", prompt)) == (ASKED, [FACT])
