"""The prompts that real frameworks write, made here by those frameworks."""

import importlib

import pytest

from tallygate.accounting.transcript import Message, Transcript
from tallygate.evaluators.live.context import material_of

pytestmark = [pytest.mark.slow, pytest.mark.no_sql]

FACTS = ["The ferry leaves Oban at 07:40.", "Tie your dog to the rail. Keep the gangway clear."]
CONTEXT = "\n\n".join(FACTS)
QUESTION = "When does the ferry leave?"
DRAFT = "It sails in the morning."
LLAMA_INDEX = {
    "prompts.default_prompts": ["DEFAULT_TEXT_QA_PROMPT", "DEFAULT_REFINE_PROMPT", "DEFAULT_TREE_SUMMARIZE_PROMPT"],
    "prompts.chat_prompts": ["CHAT_TEXT_QA_PROMPT", "CHAT_REFINE_PROMPT", "CHAT_TREE_SUMMARIZE_PROMPT"],
}
LLAMA_INDEX_SYSTEM = {
    "chat_engine.context": ["DEFAULT_CONTEXT_TEMPLATE"],
    "chat_engine.condense_plus_context": ["DEFAULT_CONTEXT_PROMPT_TEMPLATE"],
}
LANGCHAIN = {
    "question_answering.stuff_prompt": ["PROMPT", "CHAT_PROMPT"],
    "question_answering.refine_prompts": [
        "DEFAULT_TEXT_QA_PROMPT",
        "CHAT_QUESTION_PROMPT",
        "DEFAULT_REFINE_PROMPT",
        "CHAT_REFINE_PROMPT",
    ],
    "question_answering.map_reduce_prompt": [
        "QUESTION_PROMPT",
        "CHAT_QUESTION_PROMPT",
        "COMBINE_PROMPT",
        "CHAT_COMBINE_PROMPT",
    ],
    "qa_with_sources.stuff_prompt": ["PROMPT"],
    "qa_with_sources.refine_prompts": ["DEFAULT_REFINE_PROMPT"],
    "conversational_retrieval.prompts": ["QA_PROMPT"],
}


def each(templates):
    return pytest.mark.parametrize(("module", "name"), [(key, name) for key in templates for name in templates[key]])


def check(messages):
    request = material_of(Transcript(messages, "At 07:40.")).request
    given = "\n".join(document.text for document in request.documents)
    assert request.user_text == QUESTION
    assert all(fact in given for fact in FACTS)
    for known in (*FACTS, DRAFT):
        given = given.replace(known, "")
    assert len(given) < 100, "the template's own words were taken for evidence"


@each(LLAMA_INDEX)
def test_llama_index(module, name):
    template = getattr(importlib.import_module(f"llama_index.core.{module}"), name)
    values = {"context_str": CONTEXT, "context_msg": CONTEXT, "query_str": QUESTION, "existing_answer": DRAFT}
    check([Message(message.role.value, message.content) for message in template.format_messages(**values)])


@each(LLAMA_INDEX_SYSTEM)
def test_llama_indexs_chat_engines(module, name):
    template = getattr(importlib.import_module(f"llama_index.core.{module}"), name)
    check([Message("system", template.format(context_str=CONTEXT)), Message("user", QUESTION)])


@each(LANGCHAIN)
def test_langchain(module, name):
    template = getattr(importlib.import_module(f"langchain_classic.chains.{module}"), name)
    summaries = "\n\n".join(f"Content: {fact}\nSource: {number}-pl" for number, fact in enumerate(FACTS))
    values = {"context": CONTEXT, "context_str": CONTEXT, "summaries": summaries}
    prompt = template.invoke(values | {"question": QUESTION, "existing_answer": DRAFT})
    roles = {"human": "user", "ai": "assistant", "system": "system"}
    check([Message(roles[message.type], message.content) for message in prompt.to_messages()])
