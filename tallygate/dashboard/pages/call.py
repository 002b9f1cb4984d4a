"""One call: its timeline, its cost line by line and, if it was sampled, its text and verdicts."""

import re
from collections.abc import Sequence
from itertools import groupby

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import COLUMN_OF
from tallygate.accounting.ledger.task_search import TaskSearch
from tallygate.accounting.prices.cost_basis import cost_basis
from tallygate.accounting.prices.rates import line_amount
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import to_json
from tallygate.dashboard.missing_text import why_no_text
from tallygate.dashboard.pages import tasks
from tallygate.dashboard.tables import Cell, Column, Table, badge
from tallygate.dashboard.trouble import record_for, trouble_of
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.live.explanation import material_shown, notes_on
from tallygate.evaluators.scores.reasons import in_words
from tallygate.evaluators.scores.score_search import ScoreSearch
from tallygate.evaluators.scores.score_store import Score, ScoreStore

_DIMENSION_OF = {column: name for name, column in COLUMN_OF.items() if name not in ("tool", "booked_model")}


def page(visit: Visit, call_id: str) -> Page:
    store = CallStore(visit.database)
    call = store.starting_with(call_id.lower())
    if call is None or not visit.may_see(call):
        raise NotFound(f"{call_id} is not the start of exactly one call's id; a new call takes a moment to be booked")
    record = record_for(visit.viewer, call)
    transcript = store.transcript(call.id)
    material = material_shown(transcript, visit.config.evaluation.context_patterns) if transcript else None
    scores = ScoreStore(visit.database).of_call(call.id)
    values = {
        "call": call,
        "cost": figures.cost_of_call(record),
        "trouble": trouble_of(record),
        "basis": cost_basis(call),
        "task_link": tasks.link_to(visit, call.task or call.id),
        "task_size": TaskSearch(visit.database, visit.viewer.tags).size_of(call.task or call.id),
        "lines": _lines(call),
        "attempts": _attempts(visit, call, list(filter(visit.may_see, store.attempts_of(call)))),
        "facts": _facts(visit, record),
        "transcript": transcript,
        "why_no_text": why_no_text(visit, call.id),
        "context_source": _source_in_words(material.context_source) if material else None,
        "notes": notes_on(call, transcript, material, scores) if transcript else [],
        "request": material.request if material else None,
        "answer": marked(transcript.answer, _unsupported(scores)) if transcript else [],
        "verdicts": _verdicts(scores, ScoreSearch(visit.database).labels_of(call.id)),
    }
    return Page("call.html", values)


def marked(text: str, sentences: Sequence[str]) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it lies in one of the sentences."""
    is_inside = [False] * len(text)
    for sentence in filter(None, sentences):
        for found in re.finditer(re.escape(sentence), text):
            is_inside[found.start() : found.end()] = [True] * len(sentence)
    pieces = []
    start = 0
    for is_marked, run in groupby(is_inside):
        end = start + len(list(run))
        pieces.append((text[start:end], is_marked))
        start = end
    return pieces


def _unsupported(scores: Sequence[Score]) -> list[str]:
    """The parts of the answer that an evaluator objected to."""
    sentences = []
    for score in scores:
        for name in ("unsupported", "fabricated"):
            found = score.metadata.get(name)
            # A user's own evaluator may put anything under these names.
            if isinstance(found, list):
                sentences += [text for text in found if isinstance(text, str)]
    return sentences


def _lines(call: Call) -> Table:
    records = [
        msgspec.structs.asdict(line) | {"amount": money.rounded(line_amount(line)), "currency": call.currency}
        for line in call.cost_lines
    ]
    shown = len(records)
    # The page names these in a sentence. The file has them as lines with no rate, so that it does not look whole.
    records += [{"unit": unit, "quantity": quantity} for unit, quantity in (call.left_out or {}).items()]
    columns = [
        Column("Billed", lambda line: line["unit"].replace("_", " "), "name"),
        Column("Quantity", lambda line: f"{line['quantity']:,}"),
        Column("Rate", lambda line: Cell(line["rate"], note=f"{call.currency or ''} per {line['per']:,}".strip())),
        Column("Cost", lambda line: Cell(line["amount"], note=call.currency)),
    ]
    return Table("cost", ("unit", "quantity", "rate", "per", "amount", "currency"), records, columns, shown)


def _attempts(visit: Visit, shown: Call, calls: Sequence[Call]) -> Table:
    def number(call: Record) -> Cell:
        if call["id"] == shown.id:
            return Cell(str(call["attempt"]), note="this")
        return Cell(str(call["attempt"]), visit.address.to(f"/ui/calls/{call['id']}"))

    def ending(call: Record) -> Cell:
        trouble = trouble_of(call)
        return Cell(trouble.headline, note=trouble.words or trouble.code) if trouble else badge(call["outcome"])

    columns = [
        Column("Attempt", number, "word"),
        Column("Sent to", lambda call: Cell(call["upstream"] or "", note=call["request_model"]), "name"),
        Column("Outcome", ending, "prose"),
        Column("Took", lambda call: figures.milliseconds(call["duration_ms"]), is_minor=True),
        Column("Cost", figures.cost_of_call),
    ]
    fields = ["attempt", "id", "upstream", "request_model", "outcome", "error_code", "duration_ms", "cost", "currency"]
    fields += ["status", "error_message"]
    return Table("attempts", fields, [record_for(visit.viewer, call) for call in calls], columns)


def _facts(visit: Visit, record: Record) -> list[tuple[str, Cell]]:
    facts = []
    for name, value in record.items():
        if value in (None, [], (), {}) or name in ("cost_lines", "tags"):
            continue
        text = value if isinstance(value, str) else to_json(value).decode()
        facts.append((name, Cell(text, _link(visit, name, text))))
    for name, value in record["tags"].items():
        dimension = f"tag:{name}"
        facts.append((dimension, Cell(value, visit.address.narrowed(dimension, value, "/ui/calls"))))
    return facts


def _link(visit: Visit, field: str, value: str) -> str | None:
    """To the call or run that a field names, or to the calls that share its value."""
    if field == "parent_call_id":
        return visit.address.to(f"/ui/calls/{value}")
    if field == "run_id" and not visit.viewer.tags:
        return visit.address.to(f"/ui/runs/{value}")
    if field == "task":
        return tasks.link_to(visit, value)
    if field in _DIMENSION_OF:
        return visit.address.narrowed(_DIMENSION_OF[field], value, "/ui/calls")
    return None


def _source_in_words(source: str) -> str:
    if source == "none":
        return "none found in the prompt"
    if source == "request":
        return "named by the app in its request"
    return f"found in the {source.replace('+', ' and ')} messages"


def _verdicts(scores: Sequence[Score], labels: dict[str, str]) -> Table:
    def verdict(score: Record) -> Cell:
        if score["reason"] == NOT_APPLICABLE:
            return badge(NOT_APPLICABLE)
        label = f"label: {score['label']}" if score["label"] else None
        return badge(score["verdict"])._replace(note=label or score["reason"])

    def why(score: Record) -> Cell:
        words = score["feedback"] or (in_words(score["reason"]) if score["reason"] else "")
        details = [] if score["score"] is None else [f"Score {score['score']:.2f}"]
        if score["context_source"]:
            details.append(f"Context: {_source_in_words(score['context_source'])}")
        return Cell(words, note=" · ".join(details))

    columns = [
        Column("Evaluator", lambda score: Cell(score["evaluator"], note=score["judge_model"]), "name"),
        Column("Verdict", verdict, "word"),
        Column("Why", why, "prose"),
    ]
    records = [msgspec.structs.asdict(score) | {"label": labels.get(score.evaluator)} for score in scores]
    return Table("verdicts", (*Score.__struct_fields__, "label"), records, columns)
