"""An export's `answers` table, and a full-text index over it that finds words in Chinese too.

SQLite splits text into words at spaces and punctuation, so a Chinese clause is one long word to it. Its trigram
tokenizer cannot find a word of two characters, which most Chinese words are. A tokenizer of our own would not be there
when Datasette opens the file. So the index is given every short stretch of a Chinese clause as a word of its own.
"""

import re
from collections.abc import Iterator

import msgspec
import sqlite_utils

from tallygate.accounting.transcript import Transcript

LONGEST_STRETCH = 8
"""In characters. The index grows with it."""

# Japanese kana, and Chinese characters with their extensions.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HAS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_WORD_TO_SQLITE = re.compile(r"[^\W_]+")
# A number or a Latin name inside a clause counts as one character, so that it is found whole.
_CHARACTER = re.compile(f"[{_UNSPACED}]|[^{_UNSPACED}]+")


def add_answer_search(export: sqlite_utils.Database) -> int:
    """Returns the number of answers."""
    answers = export.create_table(
        "answers",
        {"call_id": str, "day": str, "model": str, "question": str, "answer": str},
        pk="call_id",
        foreign_keys=[("call_id", "calls", "id")],
    )
    # Made while the table is empty, since the index is filled below with more than the table's own text.
    answers.enable_fts(["answer"], tokenize="porter unicode61")
    stored = export.execute("SELECT call_id, day, model, transcript FROM transcripts JOIN calls ON calls.id = call_id")
    with export.atomic():
        for call_id, day, model, text in stored:
            transcript = msgspec.json.decode(text, type=Transcript)
            row = [call_id, day, model, _question(transcript), transcript.answer]
            rowid = export.execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", row).lastrowid
            words = " ".join([transcript.answer, *_stretches(transcript.answer)])
            export.execute("INSERT INTO answers_fts (rowid, answer) VALUES (?, ?)", [rowid, words])
    return answers.count


def _question(transcript: Transcript) -> str | None:
    """The one that the app named, else the user's last message."""
    if transcript.question is not None:
        return transcript.question
    for message in reversed(transcript.messages):
        if message.role == "user" and message.text:
            return message.text
    return None


def _stretches(text: str) -> Iterator[str]:
    if text.isascii():
        return
    for clause in _WORD_TO_SQLITE.findall(text):
        if not _HAS_UNSPACED.search(clause):
            continue
        characters = _CHARACTER.findall(clause)
        for start in range(len(characters)):
            stretch = ""
            for character in characters[start : start + LONGEST_STRETCH]:
                stretch += character
                yield stretch
