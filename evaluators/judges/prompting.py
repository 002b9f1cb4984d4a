"""Words a question for a chat model: with a built-in prompt, with the user's template, or in MiniCheck's form."""

from typing import NamedTuple, assert_never

from tallygate.evaluators.checks.citation_marks import without_citations
from tallygate.evaluators.interface import version_of
from tallygate.evaluators.judges.questions import Assignment, IsRelevant, IsSame, IsSupported, MeetsCriterion, Question
from tallygate.evaluators.judges.templates import Messages, Template, built_in, prompt_text
from tallygate.evaluators.text import is_chinese, joined, on_one_line


class Prompt(NamedTuple):
    messages: Messages
    judged: list[str]
    """The users' text in the messages. A verdict that a judge copies from there is not its own."""
    asks_for_json: bool


class _Wording(NamedTuple):
    """A question's file in `prompts/`, and the placeholders of a template that takes its place."""

    file: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


_WORDINGS: dict[type[Question], _Wording] = {
    IsSupported: _Wording("fact_check", required=("document", "claim")),
    IsRelevant: _Wording("relevancy", required=("query", "response"), optional=("context",)),
    IsSame: _Wording("correctness", required=("reference", "response"), optional=("query",)),
    MeetsCriterion: _Wording("rubric", required=("response",), optional=("query", "context")),
}


def prompt_for(question: Question, assignment: Assignment) -> Prompt:
    if isinstance(question, IsSupported) and assignment.style == "minicheck":
        return _minicheck_prompt(question)

    fields = _fields(question)
    judged = list(fields.values())
    language = _language(question, assignment)
    template = template_of(assignment)
    if template:
        return Prompt(template.render(fields, language), judged, asks_for_json=False)

    instructions = prompt_text(_WORDINGS[assignment.asks].file, language)
    if isinstance(question, MeetsCriterion):
        instructions += f"\n{question.criterion}"
    given = {name: text for name, text in fields.items() if text}
    reply_format = "reply_word" if assignment.strict else "reply_json"
    messages = built_in(instructions, given, language, reply_format)
    return Prompt(messages, judged, asks_for_json=not assignment.strict)


def template_of(assignment: Assignment) -> Template | None:
    """Raises UserError if the user's template does not suit the question."""
    if assignment.template is None:
        return None
    wording = _WORDINGS[assignment.asks]
    return Template(assignment.template, assignment.delimiters, wording.required, wording.optional)


def prompts_version(asks: type[Question]) -> str:
    """A hash of every built-in text that such a question may be put with."""
    files = (_WORDINGS[asks].file, "fences", "reply_json", "reply_word")
    texts = [prompt_text(file, language) for file in files for language in ("en", "zh")]
    return version_of("".join(texts))


def _fields(question: Question) -> dict[str, str]:
    """The text for each placeholder, in the order in which a built-in prompt shows it."""
    match question:
        case IsSupported():
            return {"document": joined(question.documents), "claim": question.claim}
        case IsRelevant() | MeetsCriterion():
            return {"query": question.query, "context": joined(question.documents), "response": question.response}
        case IsSame():
            return {"query": question.query, "reference": question.reference, "response": question.response}
        case _:
            assert_never(question)


def _language(question: Question, assignment: Assignment) -> str:
    if assignment.language != "auto":
        return assignment.language
    answer = question.claim if isinstance(question, IsSupported) else question.response
    return "zh" if is_chinese(answer) else "en"


def _minicheck_prompt(question: IsSupported) -> Prompt:
    # The model was trained on exactly two lines, so no text may start a line of its own.
    document = on_one_line(" ".join(each.text for each in question.documents))
    claim = on_one_line(without_citations(question.claim))
    message = {"role": "user", "content": f"Document: {document}\nClaim: {claim}"}
    return Prompt([message], judged=[document, question.claim], asks_for_json=False)
