"""Builds a judge's prompt. Judged text goes in fenced fields, apart from the instructions."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from tallygate.accounting.errors import UserError

Messages = list[dict[str, str]]
_SEAL_LENGTH = 16


@cache
def prompt_text(name: str, language: str) -> str:
    file = files("tallygate.evaluators.judges") / "prompts" / f"{name}.{language}.txt"
    return file.read_text("utf-8").strip()


def fenced(fields: Mapping[str, str]) -> dict[str, str]:
    """The tags end in a hash of all the text, so no text can contain the tag that closes it."""
    all_text = "\0".join(fields.values()).encode(errors="replace")
    seal = hashlib.sha256(all_text).hexdigest()[:_SEAL_LENGTH]
    return {name: f"<{name}-{seal}>\n{text}\n</{name}-{seal}>" for name, text in fields.items()}


def built_in(instructions: str, fields: Mapping[str, str], language: str, reply_format: str) -> Messages:
    """`reply_format` names the file in `prompts/` that says how to reply."""
    system = [instructions, prompt_text("fences", language), prompt_text(reply_format, language)]
    return [
        {"role": "system", "content": "\n\n".join(system)},
        {"role": "user", "content": "\n\n".join(fenced(fields).values())},
    ]


class Template:
    """A user's own prompt. Making one checks that it has the placeholders that it needs."""

    def __init__(self, text: str, delimiters: Sequence[str], required: Sequence[str], optional: Sequence[str]) -> None:
        if len(delimiters) != 2 or not all(delimiters):
            raise UserError('delimiters are an opening and a closing mark, such as ["<", ">"]')
        opening, closing = delimiters
        self._text = text
        self._placeholder = re.compile(rf"{re.escape(opening)} *(\w+) *{re.escape(closing)}")
        found = set(self._placeholder.findall(text))

        missing = [opening + name + closing for name in required if name not in found]
        if missing:
            raise UserError(f"the template lacks {' and '.join(missing)}; add it where that text should go")

        known = [*required, *optional]
        unknown = found.difference(known)
        # With other delimiters, look-alikes such as <b> are the template's own words.
        if unknown and (opening, closing) == ("{", "}"):
            stray = opening + min(unknown) + closing
            listed = ", ".join(opening + name + closing for name in known)
            raise UserError(f"the template has {stray}, which nothing fills; its placeholders are {listed}")

    def render(self, fields: Mapping[str, str], language: str) -> Messages:
        values = fenced(fields)

        def fill(placeholder: re.Match[str]) -> str:
            return values.get(placeholder[1], placeholder[0])

        # One pass, so that a placeholder inside judged text stays text.
        body = self._placeholder.sub(fill, self._text)
        return [
            {"role": "system", "content": prompt_text("fences", language)},
            {"role": "user", "content": body},
        ]
