"""Makes documents of the context that an app or a dataset gives, whatever its shape."""

import json
import re
from typing import Any

from tallygate.accounting.transcript import Document

# Such as hours.md, faq#2, doc1 or a URL, and unlike the name of a record's field.
_LIKE_AN_ID = re.compile(r"[./#]\w|^(?:doc|document|source|passage|chunk)?[ _-]?\d+$", re.IGNORECASE)


def documents_of(context: Any) -> tuple[Document, ...]:
    """The context is a passage, a list of them, or an object with each passage under its id."""
    if isinstance(context, list):
        return tuple(_document(item) for item in context)
    if isinstance(context, dict) and all(_LIKE_AN_ID.search(str(name)) for name in context):
        return tuple(Document(id=str(name), text=_as_text(item)) for name, item in context.items())
    return (_document(context),)


def _document(passage: Any) -> Document:
    if not isinstance(passage, dict):
        return Document(text=_as_text(passage))
    if len(passage) == 1 and _LIKE_AN_ID.search(str(*passage)):
        return documents_of(passage)[0]
    text = passage.get("text")
    return Document(id=_id_of(passage), text=text if isinstance(text, str) else _as_text(passage))


def _id_of(passage: dict[str, Any]) -> str | None:
    found = passage.get("id")
    if found is None and "text" not in passage:
        # LangChain's documents name their file under `metadata`.
        details = passage.get("metadata")
        found = details.get("source") if isinstance(details, dict) else passage.get("source")
    return str(found) if isinstance(found, str | int | float) and found != "" else None


def _as_text(value: Any, indent: str = "") -> str:
    """All that a value holds, as indented lines. JSON would show a judge escapes in place of quotes and line breaks."""
    if isinstance(value, dict) and value:
        entries = [(f"{name}:", item) for name, item in value.items()]
    elif isinstance(value, list) and value:
        entries = [("-", item) for item in value]
    else:
        return value if isinstance(value, str) else json.dumps(value)
    lines = []
    for label, item in entries:
        gap = "\n" if item and isinstance(item, dict | list) else " "
        lines.append(f"{indent}{label}{gap}{_as_text(item, indent + '  ')}")
    return "\n".join(lines)
