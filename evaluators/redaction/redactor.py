"""Applies the entries of `evaluation.redact` to text and to JSON."""

import difflib
import json
import logging
import re
from collections.abc import Sequence
from typing import Any

from tallygate.accounting.storable import clean
from tallygate.evaluators.redaction import media
from tallygate.evaluators.redaction.presets import NAMES_A_SECRET, PRESETS

BLANK = "[redacted]"
# Smaller whole numbers are counts and settings. Larger ones may be a phone or a card that a tool was given.
_SMALLEST_IDENTIFIER = 10**9
# Parsing holds the interpreter's lock. Longer JSON is searched as plain text.
_LONGEST_JSON_TEXT = 256 << 10
_OTHER_NAMES = {"credit_card": "card", "api_key": "secret", "password": "secret", "id_card": "cn_id", "mobile": "phone"}
log = logging.getLogger(__name__)


class Redactor:
    """Media is never searched. A note takes its place, unless the caller asks to keep it."""

    def __init__(self, entries: Sequence[re.Pattern[str]] = ()) -> None:
        names = {name for entry in entries for name in _presets_named(entry.pattern)}
        self._shapes = [shape for name in names for shape in PRESETS[name]]
        self._hides_secrets = "secret" in names
        self._patterns = [entry for entry in entries if entry.pattern not in PRESETS]

    def text(self, text: str, *, field: str = "", media_bytes: float = 0) -> str:
        """Media of up to `media_bytes` stays as it is."""
        pieces = []
        position = 0
        for start, end in media.spans(text, field):
            is_kept = (end - start) * 3 / 4 <= media_bytes
            pieces.append(self._blanked(text[position:start]))
            pieces.append(text[start:end] if is_kept else media.note_for(end - start))
            position = end
        return "".join([*pieces, self._blanked(text[position:])])

    def data(self, value: Any, *, field: str = "", media_bytes: float = 0) -> Any:
        """A copy of plain data. The user's patterns see only its strings, so that they cannot break its structure."""
        if isinstance(value, dict):
            return {
                self._without_presets(str(name)): self.data(item, field=str(name), media_bytes=media_bytes)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.data(item, field=field, media_bytes=media_bytes) for item in value]
        if self._is_private(value, field):
            return BLANK
        return self.text(value, field=field, media_bytes=media_bytes) if isinstance(value, str) else value

    def _is_private(self, value: Any, field: str) -> bool:
        """Whether the name of a field gives its value away, or a number is one that a preset knows."""
        if self._hides_secrets and value and type(value) in (str, int) and NAMES_A_SECRET.search(field):
            return True
        is_number = type(value) is int and value >= _SMALLEST_IDENTIFIER and field != "seed"
        is_digits = type(value) is str and value.isdigit()
        if not (is_number or is_digits):
            return False
        return self._without_presets(f"{field}: {value}") == f"{field}: {BLANK}"

    def _blanked(self, text: str) -> str:
        if self._shapes:
            text = self._as_json(text) or self._without_presets(text)
        for pattern in self._patterns:
            text = pattern.sub(BLANK, text)
        return clean(text) if self._shapes or self._patterns else text

    def _as_json(self, text: str) -> str | None:
        """Tools' arguments and results are JSON inside a string, and must still be JSON afterwards."""
        if not text.startswith(("{", "[")) or len(text) > _LONGEST_JSON_TEXT:
            return None
        try:
            parsed = json.loads(text)
            redacted = self.data(parsed)
        except (ValueError, RecursionError):
            return None
        return None if redacted == parsed else json.dumps(redacted, ensure_ascii=False)

    def _without_presets(self, text: str) -> str:
        """Every shape sees the original, so that one's blank cannot leave a part of another's find behind."""
        pieces = []
        position = 0
        for start, end in sorted(span for shape in self._shapes for span in shape.spans(text)):
            if start >= position:
                pieces += [text[position:start], BLANK]
            position = max(position, end)
        return "".join([*pieces, text[position:]])


def warn_of_near_names(entries: Sequence[re.Pattern[str]]) -> None:
    """A misspelt preset is a valid pattern, and would let through all that it was meant to blank."""
    known = {name: name for name in PRESETS} | _OTHER_NAMES
    for entry in entries:
        word = entry.pattern
        if "\b" in word:
            log.warning(
                "evaluation.redact: in double quotes, \\b is a backspace; put %s in single quotes",
                word.replace("\b", "\\b"),
            )
        if re.fullmatch(r"[\w -]+", word) and not _presets_named(word):
            for near in difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.75):
                log.warning("evaluation.redact: %r blanks only that word; the preset is called %s", word, known[near])


def _presets_named(entry: str) -> list[str]:
    """`Email` and `email, phone` name presets too. They also stay patterns, as `SECRET` may well be meant as one."""
    names = [name.strip().lower().replace("-", "_") for name in re.split("[,，]", entry)]
    return names if PRESETS.keys() >= set(names) else []
