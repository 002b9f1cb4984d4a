"""Builds a judge's prompt. Judged text goes in fenced fields, apart from the instructions."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from tallygate.accounting.errors import UserError

Messages = list[dict[str, str]]


@cache
def prompt_text(name: str, language: str) -> str:
    return files("tallygate.evaluators.judges").joinpath("prompts", f"{name}.{language}.txt").read_text("utf-8").strip()


def fenced(fields: Mapping[str, str]) -> dict[str, str]:
    """The tags end in a hash of all the text, so no text can contain the tag that closes it."""
    seal = hashlib.sha256("\0".join(fields.values()).encode(errors="replace")).hexdigest()[:16]
    return {name: f"<{name}-{seal}>\n{text}\n</{name}-{seal}>" for name, text in fields.items()}


def built_in(instructions: str, fields: Mapping[str, str], language: str, reply_format: str) -> Messages:
    system = "\n\n".join((instructions, prompt_text("fences", language), prompt_text(reply_format, language)))
    return [{"role": "system", "content": system}, {"role": "user", "content": "\n\n".join(fenced(fields).values())}]


class Template:
    """A user's own prompt."""

    def __init__(self, text: str, delimiters: Sequence[str], required: Sequence[str], optional: Sequence[str]) -> None:
        if len(delimiters) != 2 or not all(delimiters):
            raise UserError('delimiters are an opening and a closing mark, such as ["<", ">"]')
        opening, closing = delimiters
        self._text = text
        self._placeholder = re.compile(rf"{re.escape(opening)} *(\w+) *{re.escape(closing)}")
        found = set(self._placeholder.findall(text))
        if missing := [f"{opening}{name}{closing}" for name in required if name not in found]:
            raise UserError(f"the template lacks {' and '.join(missing)}; add it where that text should go")
        # With other delimiters, look-alikes such as <b> are the template's own words.
        if tuple(delimiters) == ("{", "}") and (unknown := sorted(found - {*required, *optional})):
            known = ", ".join(f"{{{name}}}" for name in (*required, *optional))
            raise UserError(f"the template has {{{unknown[0]}}}, which nothing fills; its placeholders are {known}")

    def render(self, fields: Mapping[str, str], language: str) -> Messages:
        values = fenced(fields)
        # One pass, so that a placeholder inside judged text stays text.
        body = self._placeholder.sub(lambda found: values.get(found[1], found[0]), self._text)
        return [{"role": "system", "content": prompt_text("fences", language)}, {"role": "user", "content": body}]
