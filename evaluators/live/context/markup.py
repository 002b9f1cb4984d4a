"""The marks that give a prompt its shape: pairs of tags, headings and labels, fences and rules."""

import re
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tallygate.evaluators.live.context.headings import Topic, is_sentence, topic_of
from tallygate.evaluators.text import on_one_line

_TAG = re.compile(r"<(?P<closes>/?)(?P<name>[^\W\d][\w.-]{0,40})(?P<attributes>\s[^<>\n]{0,300})?>")
_ID = re.compile(r"""\b(?:id|index|source|name|title)\s*=\s*(?:"([^"]+)"|'([^']+)'|(\w+))""")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~|\"\"\"|''')[\w+-]*[ \t\r]*$", re.MULTILINE)
_RULE = re.compile(r"\s*(?:[-=*_~#─━]\s?){3,}\s*")
# "## Context", or else "--- Context ---", "[Context]", "【资料】" and the like, alone on a line.
_HEADING = re.compile(
    r"\s*(?:(?P<hashes>#{1,6})\s*(?P<name>[^#]{1,80}?)[\s#:：]*"
    r"|(?:[-=*]{2,}|[■◆▼【\[<])\s*(?P<other_name>[^-=*【】\[\]<>]{1,40}?)[:：]?\s*(?:[-=*]{2,}|[】\]>])?[:：]?\s*)"
)
# "【资料】" or "Context:", which text may follow on the same line.
_LABEL = re.compile(
    r"\s*(?:Human: )?(?:\*\*)?"
    r"(?:【(?P<name>[^】\d]{1,12})】[:：]?|(?P<other_name>[^:：]{1,240}?)(?:\*\*)?[:：](?!//))\**"
)
# Some templates run their parts together on one line.
_LABEL_INSIDE_LINE = re.compile(
    r"(?<=[.?。？]) (?=(?:Context|Question|Query|Answer):)|(?<=[。？])(?=(?:已知信息|问题)[:：])"
    r"|; (?=(?:Question|Query|Answer):)"
)
_LONGEST_MARK = 300
PASSAGE_LABEL = re.compile(r"^[ \t]*\[((?:[^\[\]\n#]{1,200}#)?\d{1,6})\]", re.MULTILINE)
"""`[1]` or `[name#1]`, at the start of a line."""
LABEL_DEPTH = 7
"""A label such as `Context:` ranks under every Markdown heading."""


class Element(NamedTuple):
    """A pair of tags, and what stands between them."""

    name: str
    id: str | None
    inside: str
    start: int
    end: int


@dataclass(slots=True)
class Line:
    text: str
    starts_paragraph: bool = False
    is_fenced: bool = False
    is_rule: bool = False
    label: str = ""
    """Its heading, or what stands before its colon."""
    after_label: str = ""
    depth: int = LABEL_DEPTH
    topic: Topic | None = None


def outermost_elements(text: str, *, only_with_topic: bool) -> list[Element]:
    """A closing tag pairs with the nearest opening one, so a tag that an instruction only mentions pairs with none."""
    opened: dict[str, list[re.Match[str]]] = defaultdict(list)
    pairs: list[tuple[re.Match[str], re.Match[str]]] = []
    for tag in _TAG.finditer(text):
        name = tag["name"].lower()
        if not tag["closes"]:
            opened[name].append(tag)
        elif opened[name] and (topic_of(name) or not only_with_topic):
            opening = opened[name].pop()
            while pairs and pairs[-1][0].start() > opening.start():
                pairs.pop()
            if opening.end() < tag.start() and not (pairs and pairs[-1][1].end() > opening.start()):
                pairs.append((opening, tag))
    fences = [mark.start() for mark in _FENCE.finditer(text)]

    def is_fenced(first: re.Match[str], last: re.Match[str]) -> bool:
        marks_before = bisect(fences, first.start())
        return marks_before % 2 == 1 and marks_before == bisect(fences, last.end()) < len(fences)

    return [
        Element(first["name"], _id_in(first), text[first.end() : last.start()].strip(), first.start(), last.end())
        for first, last in pairs
        if not is_fenced(first, last)
    ]


def lines_of(text: str) -> list[Line]:
    """The lines that hold something. Blank lines and the marks of fences only show in `starts_paragraph`."""
    lines = []
    is_fenced = False
    follows_gap = True
    marks_left = len(_FENCE.findall(text))
    for written in _LABEL_INSIDE_LINE.sub("\n", text).splitlines():
        is_short = len(written) <= _LONGEST_MARK
        if _FENCE.fullmatch(written):
            marks_left -= 1
            # A passage may be cut in the middle of its code. A fence that never closes is none.
            is_fenced = not is_fenced and marks_left > 0
            follows_gap = True
        elif not written.strip():
            follows_gap = True
        else:
            line = Line(written.rstrip(), follows_gap, is_fenced)
            if not is_fenced:
                line.is_rule = is_short and bool(_RULE.fullmatch(written))
                _read_label(line)
            lines.append(line)
            follows_gap = line.is_rule
    return lines


def text_of(lines: list[Line]) -> str:
    return "".join(("\n\n" if line.starts_paragraph else "\n") + line.text for line in lines).strip()


def _read_label(line: Line) -> None:
    if PASSAGE_LABEL.match(line.text):
        line.topic = "evidence"
        return
    text = line.text.strip()
    may_be_heading = len(text) <= _LONGEST_MARK and not line.is_rule
    # Runs of spaces would make the pattern slow.
    heading = _HEADING.fullmatch(on_one_line(text)) if may_be_heading else None
    found = heading or _LABEL.match(text[:_LONGEST_MARK])
    if found is None:
        return
    line.label = (found["name"] or found["other_name"]).strip()
    line.after_label = "" if heading else text[found.end() :].strip()
    if heading:
        line.depth = len(heading["hashes"] or "##")
    line.topic = topic_of(line.label)
    # A bullet such as "- Tone: warm" is an item of a list, and a sentence goes on after most of its colons.
    is_item = not heading and line.label.startswith(("-", "*", "•", "|", '"', "{", "["))
    goes_on = is_sentence(line.label) and line.after_label and line.topic not in ("question", "evidence")
    if is_item or goes_on:
        line.topic = None


def _id_in(tag: re.Match[str]) -> str | None:
    found = _ID.search(tag["attributes"] or "")
    return found[found.lastindex or 0] if found else None
