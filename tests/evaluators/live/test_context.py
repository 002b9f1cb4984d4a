"""Finding the question and the context, whatever a prompt's markup."""

import json
import random

import pytest

from tallygate.accounting.transcript import Document, Message, ToolCall, Transcript
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.settings import ContextPattern

RULE = "-" * 21


def found(*messages):
    return material_of(Transcript(list(messages), "An answer.")).request


def evidence(*messages):
    return [document.text for document in found(*messages).documents]


@pytest.mark.parametrize(
    "prompt",
    [
        f"When?\n\nContext information is below.\n\n{RULE}\nOpen at nine.\n{RULE}\n\nUse it.",
        f"Here is the context.\n\n{RULE}\nOpen at nine.\n{RULE}\n\nFollow these rules.\n\nQuery: When?\n\nAnswer:",
        "Rely on this context alone:\nOpen at nine.\n\nQuestion: When?",
        "Rely on this:\n<context>\nOpen at nine.\n</context>\n\nQuestion: When?",
        "Use the passages. Be brief.\nQuestion: When? \nContext: Open at nine. \nAnswer:",
        "Use the passages.\r\n\r\nContext:\r\nOpen at nine.\r\n\r\nQuestion: When?\r\nHelpful Answer:",
    ],
)
def test_the_frameworks_prompts_are_split_unconfigured(prompt):
    request, source = material_of(Transcript([Message("user", prompt)], "Nine."))
    assert (request.user_text, [document.text for document in request.documents], source) == (
        "When?",
        ["Open at nine."],
        "user",
    )


def test_a_faq_inside_the_context_does_not_pass_for_the_question():
    faq = "Question: Is tea free?\nAnswer: No."
    request, _ = material_of(Transcript([Message("user", f"Context: {faq}\nQuestion: When?")], ""))
    assert (request.user_text, request.documents[0].text) == ("When?", faq)


def test_instructions_alone_are_no_context_and_labelled_passages_get_ids():
    assert (
        material_of(
            Transcript([Message("system", "You are a helpful assistant."), Message("user", "Hi")], "")
        ).context_source
        == "none"
    )
    request, source = material_of(Transcript([Message("system", "[a.md#1] One.\n[a.md#2] Two.")], ""))
    assert ([document.id for document in request.documents], source) == (["a.md#1", "a.md#2"], "system")


def test_facts_beside_a_marked_passage_in_a_system_prompt_count():
    system = "Refunds take 14 days.\nContext: the user is on a phone."
    assert evidence(Message("system", system)) == ["the user is on a phone.", "Refunds take 14 days."]
    assert material_of(Transcript([Message("system", "Be kind.\nAnswer in 3 sentences.")], "")).context_source == "none"


def test_own_patterns_split_and_skip():
    patterns = [ContextPattern(pattern="^Rewrite", skip=True), ContextPattern(pattern="<kb>(?P<context>.*)</kb>")]
    request, _ = material_of(Transcript([Message("user", "<kb>Open\nat nine.</kb> When?")], ""), patterns)
    assert (request.user_text, request.documents[0].text) == ("When?", "Open\nat nine.")
    assert material_of(Transcript([Message("user", "Rewrite this query")], ""), patterns) is None


LANGUAGES = {
    "en": (
        "Answer from the context, and say so if it does not help.",
        ["The ferry leaves Oban at 07:40.", "Bicycles travel free, but dogs need a lead."],
        "When does the ferry leave?",
        ("Context", "Question"),
    ),
    "zh": (
        "请根据资料回答，不要编造。",
        ["渡轮早上7点40分从码头出发。", "自行车免费，宠物须拴绳。"],
        "渡轮几点出发？",
        ("参考资料", "问题"),
    ),
    "de": (
        "Beantworte die Frage nur mit dem Kontext.",
        ["Die Fähre legt um 07:40 ab.", "Fahrräder fahren kostenlos mit."],
        "Wann legt die Fähre ab?",
        ("Kontext", "Frage"),
    ),
    "es": (
        "Responde solo con el contexto.",
        ["El ferri sale a las 07:40.", "Las bicicletas viajan gratis."],
        "¿Cuándo sale el ferri?",
        ("Contexto", "Pregunta"),
    ),
}
WRAPPINGS = [
    "{text}",
    "{label}:\n{text}",
    "## {label}\n\n{text}",
    "**{label}:**\n{text}",
    "【{label}】\n{text}",
    "<documents>\n{text}\n</documents>",
    "<found_in_index>\n{text}\n</found_in_index>",
    "```\n{text}\n```",
    '"""\n{text}\n"""',
    "=======\n{text}\n=======",
]
ITEMS = ["{text}", "- {text}", "[{n}] {text}", "{n}. {text}", '<doc id="{n}">{text}</doc>', '{{"text": "{text}"}}']
QUESTIONS = ["{text}", "{label}: {text}", "## {label}\n{text}", "<question>{text}</question>"]


@pytest.mark.parametrize("language", LANGUAGES)
def test_any_markup_order_and_message_gives_the_same_evidence_and_question(language):
    instruction, facts, question, (context_label, question_label) = LANGUAGES[language]
    dice = random.Random(language)
    for _ in range(400):
        item = dice.choice(ITEMS)
        items = dice.choice(["\n", "\n\n"]).join(item.format(n=n, text=fact) for n, fact in enumerate(facts, 1))
        context = dice.choice(WRAPPINGS).format(label=context_label, text=items)
        asked = dice.choice(QUESTIONS).format(label=question_label, text=question)
        system, user = dice.choice(
            [
                ([], [instruction, context, asked]),
                ([], [asked, context, instruction]),
                ([instruction], [context, asked]),
                ([instruction], [asked, context]),
                ([instruction, context], [asked]),
                ([context, instruction], [asked]),
            ]
        )
        messages = [Message("system", "\n\n".join(system)), Message("user", "\n\n".join(user))]
        given = "\n".join(evidence(*messages))
        assert all(fact in given for fact in facts), messages
        assert instruction not in given and question not in given, messages
        assert found(*messages).user_text.endswith(question), messages


@pytest.mark.parametrize(
    "system",
    [
        "You are Pip, of Brightwater Pools.\n- Greet people by name\n- Escalate billing disputes\n- No slang",
        "Rules:\n1. Stay on topic.\n2. Politely decline medical questions.\n3. Responses should be under 100 words.",
        '# Role\nTravel planner\n\n# Output format\n```json\n{"days": 3}\n```\n\n# Tone\nWarm and brisk',
        "<persona>A dry-witted butler.</persona>\n<escalation>If the user is angry, hand over to a human.</escalation>",
        "Classify the ticket.\n\nExamples:\nTicket: Card declined twice\nLabel: billing",
        "你是一名健身教练。\n- 语气要积极\n- 不要给出医疗建议\n- 每次最多推荐3个动作",
        "You are a helpful assistant.\nCurrent date: 2026-03-02\n\nToday is Monday.",
        "The assistant is Juno, a tutor. Juno gives hints first. Juno is patient.",
        "Tools:\n- book(slot): books a slot\n\nWorkflow:\nStep 1: Ask for a day.\nStep 2: Confirm it.",
        "你是文案。请遵守：\n1. 标题不超过20个字\n2. 不引入外文",
        "Label each message as billing or other.",
        "Tu es professeur.\n- Tutoie toujours ton élève.\n- Donne deux exemples.",
        "Answer from this context alone:\n<context>\n</context>",
    ],
)
def test_instructions_of_any_form_are_no_context(system):
    assert evidence(Message("system", system), Message("user", "What should I do next?")) == []


def test_a_fact_among_the_rules_is_evidence_and_the_rules_are_not():
    system = "You help with orders.\n\nRules:\n- Be polite\n- Refunds take 14 days\n- Never guess"
    assert evidence(Message("system", system)) == ["- Refunds take 14 days"]


@pytest.mark.parametrize(
    "question",
    [
        "My boiler is 12 years old and it rattles. Should I replace it?",
        "I moved to Leeds in 2021.\n\nI have two cats.\n\nWhich vet would you pick?",
        "Write a limerick about a heron. Keep it clean.",
        "cheap flights lisbon march",
    ],
)
def test_what_a_person_says_on_the_way_to_a_question_is_the_question(question):
    request = found(Message("system", "Be brief."), Message("user", question))
    assert (request.user_text, request.documents) == (question, [])


def test_a_manuals_commands_and_headings_stay_in_the_context():
    manual = "# Reset\nInstructions:\nHold the button. Wait for the light.\n\n## Examples\nUse a pen if it is stiff."
    assert evidence(Message("user", f"Context:\n{manual}\n\nQuestion: How do I reset it?")) == [manual]


def test_a_text_to_summarise_is_evidence_and_the_instruction_is_the_question():
    article = "The council voted on Monday to close the lido. " * 5
    request = found(Message("system", "Summarise the article."), Message("user", article))
    assert (request.user_text, request.documents[0].text) == ("Summarise the article.", article.strip())


def test_listed_documents_keep_their_ids_and_a_json_message_its_records():
    tagged = '<documents><document index="1">One.</document>\n<document index="2">Two.</document></documents>\nWhich?'
    assert found(Message("user", tagged)).documents == [Document(id="1", text="One."), Document(id="2", text="Two.")]
    request = found(Message("user", json.dumps({"query": "Open?", "shop": {"hours": "9–5", "城市": "苏州"}})))
    assert (request.user_text, request.documents[0].text) == ("Open?", '{"shop": {"hours": "9–5", "城市": "苏州"}}')


def test_an_earlier_answer_is_no_evidence_and_a_note_does_not_replace_the_question():
    request = found(
        Message("user", "Who founded it?"),
        Message("assistant", "Ada Quill founded it in 1902."),
        Message("user", "When does it open?"),
        Message("assistant", tool_calls=(ToolCall("hours"),)),
        Message("tool", "9:00"),
        Message("user", "Reply in one sentence."),
    )
    assert (request.user_text, request.documents) == ("When does it open?", [Document(text="9:00")])


def test_any_jumble_of_markup_is_read_and_nothing_is_made_up():
    pieces = [*WRAPPINGS, *ITEMS, *QUESTIONS, "<task>", "</task>", "</context>", "<context>", "Answer:", "Task:", "{"]
    pieces += ["Examples:", "-----", "Answer: yes", "?", "：", "Be kind.", "# ", "```", "It is 5.", "Rules:", " "]
    dice = random.Random(7)
    for _ in range(1500):
        chosen = [piece + dice.choice(["", " ", "\n", "\n\n"]) for piece in dice.choices(pieces, k=dice.randint(0, 8))]
        text = "".join(chosen).replace("{label}", dice.choice(["Context", "Question", "Task"]))
        for document in evidence(Message(dice.choice(["system", "user", "assistant"]), text)):
            assert set(document) <= set(text + " \n")


def test_a_question_is_found_just_after_evidence_that_nothing_closes():
    request = found(Message("user", "Fact: Locker 4 is Ida's.\nWhose is locker 4? Give the name."))
    assert request.user_text == "Whose is locker 4? Give the name."
    assert request.documents == [Document(text="Locker 4 is Ida's.")]


def test_the_date_counts_beside_other_evidence():
    given = evidence(Message("system", "Be brief.\nToday is 2 March 2026."), Message("tool", "Due 4 March."))
    assert given == ["Due 4 March.", "Today is 2 March 2026."]
