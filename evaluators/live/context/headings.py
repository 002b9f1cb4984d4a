"""What a heading, a label, a tag's name or a JSON key announces."""

import re
from typing import Literal

Topic = Literal["evidence", "question", "answer", "task", "instruction", "example"]

# Each topic's words: first those of languages that put spaces between words, then those of the others.
_WORDS: dict[Topic, tuple[str, str]] = {
    "evidence": (
        # A draft that is to be refined rests on passages that the model saw earlier.
        "(?:original|existing|previous|earlier|current|draft) answer|draft|frequently asked questions|tool outputs?"
        "|contexts?|documents?|docs?|passages?|sources?|excerpts?|extracts?|snippets?|chunks?|articles?|references?"
        "|knowledge(?: base)?|kb|facts?|evidence|results?|hits|information|info|data|records?|rows|contents?|faqs?"
        "|polic(?:y|ies)|manual|handbook|transcript|notes|summaries|materials?|observations?|memor(?:y|ies)|text"
        "|kontext|dokumente?|quellen?|auszüge|informationen|contexto|documentos?|fuentes|fontes|fragmentos"
        "|información|contexte|extraits?|informations|contesto|documenti|контекст|документы",
        "常见问题|[原初已现][有始步]的?(?:回答|答案)|上下文|已知|背景|[资資]料|文[档檔]|[信讯][息]|知[识識][库庫]?|[内內]容|原文|材料|文章|片段"
        "|结果|数据|记录|来源|参考|政策|手册|情報|文書|コンテキスト|문서|자료|컨텍스트",
    ),
    "question": (
        "questions?|query|^q$|asks?|asked|wanted|wants to know|inquiry"
        "|(?:user|customer)(?:'s)? (?:message|input|request)|frage|anfrage|pregunta|pergunta|consulta|domanda|вопрос",
        "[问問][题題]|提[问問]|^[问問]$|用户输入|質問|질문",
    ),
    "answer": (
        "answer|^a$|^response$|^reply$|antwort|respuesta|resposta|réponse|risposta|ответ",
        "回答|答案|^答$|답변",
    ),
    "task": ("task|job|goal|objective|aufgabe|tarea|tarefa|tâche", "任[务務]|目标|タスク"),
    "instruction": (
        "instructions?|rules?|guidelines?|guidance|directives?|constraints?|requirements?|restrictions?|guardrails?"
        "|principles|role|persona|personality|identity|tone|voice|style|format|formatting|output|schema|shape"
        "|behaviou?r|behave|skills|tools|workflow|regeln|anweisungen|rolle|stil|reglas|regras|instrucciones|rol|tono"
        "|formato|règles|consignes|rôle|regole|правила",
        "要求|[规規][则則]|指令|角色|人设|[风風]格|格式|语气|限制|约束|注意(?:事项)?|准则|原则|技能|工具|流程|输出|ルール|指示|制約|규칙|지침",
    ),
    "example": ("examples?|demonstrations?|beispiele?|ejemplos?|exemplos?|exemples?", "示例|[范範样]例|例子|^例$|예시"),
}
_KEYWORD = re.compile("|".join(rf"(?P<{topic}>\b(?:{spaced})\b|{other})" for topic, (spaced, other) in _WORDS.items()))
_WORD_BREAK = re.compile(r"[_\-*#\s]+|(?<=[a-z])(?=[A-Z])")
# A label with no more than these says nothing that the text under it lacks.
_FILLER = re.compile(r"\b(?:the|new|relevant|retrieved|provided|search|additional)\b|已知|相关|检索|[\s:：]")
_MOST_WORDS = 4
_MOST_CHARACTERS_UNSPACED = 8


def topic_of(label: str) -> Topic | None:
    """The last keyword decides: "Answer format" is about format, and "Answer from this context" opens the context."""
    topics: list[Topic] = [found.lastgroup for found in _KEYWORD.finditer(_plain(label))]  # type: ignore[misc]
    if "example" in topics and not is_sentence(label):
        return "example"
    if is_sentence(label):
        # In a sentence, these are seldom what it announces: "Use the notes to answer:".
        topics = [topic for topic in topics if topic not in ("answer", "task")]
    return topics[-1] if topics else None


def is_sentence(label: str) -> bool:
    words = _plain(label).split()
    if len(words) == 1 and not label.isascii() and re.search("[\u3040-\u9fff]", label):
        return len(words[0]) > _MOST_CHARACTERS_UNSPACED
    return len(words) > _MOST_WORDS


def is_bare(label: str) -> bool:
    """Whether it only marks a place, as "Context" does and "Refund policy" does not."""
    return not _FILLER.sub("", _KEYWORD.sub("", _plain(label)))


def _plain(label: str) -> str:
    return _WORD_BREAK.sub(" ", label).strip().lower()
