"""One call: its timeline, its cost line by line and, if it was sampled, its text and verdicts."""

from collections.abc import Sequence
from itertools import groupby

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import COLUMN_OF
from tallygate.accounting.prices.cost_basis import cost_basis
from tallygate.accounting.prices.rates import line_amount
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import to_json
from tallygate.dashboard.tables import Cell, Column, Table, badge
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores.score_search import ScoreSearch
from tallygate.evaluators.scores.score_store import Score, ScoreStore

_DIMENSION_OF = {column: dimension for dimension, column in COLUMN_OF.items()}


def page(visit: Visit, call_id: str) -> Page:
    store = CallStore(visit.database)
    if (call := store.starting_with(call_id.lower())) is None:
        raise NotFound(f"{call_id} is not the start of exactly one call's id; a new call takes a moment to be booked")
    record, transcript = call_rows.to_record(call), store.transcript(call.id)
    material = material_of(transcript, visit.config.evaluation.context_patterns) if transcript else None
    scores = ScoreStore(visit.database).of_call(call.id)
    values = {
        "call": call,
        "cost": figures.cost_of_call(record),
        "basis": cost_basis(call),
        "lines": _lines(call),
        "facts": _facts(visit, record),
        "transcript": transcript,
        "request": material.request if material else None,
        "answer": marked(transcript.answer, _unsupported(scores)) if transcript else [],
        "verdicts": _verdicts(scores, ScoreSearch(visit.database).labels_of(call.id)),
    }
    return Page("call.html", values)


def marked(text: str, sentences: Sequence[str]) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it lies in one of the sentences."""
    inside = bytearray(len(text))
    for sentence in filter(None, sentences):
        at = text.find(sentence)
        while at >= 0:
            inside[at : at + len(sentence)] = b"\1" * len(sentence)
            at = text.find(sentence, at + len(sentence))
    pieces = groupby(zip(text, inside, strict=True), lambda pair: pair[1])
    return [("".join(character for character, _ in piece), bool(is_inside)) for is_inside, piece in pieces]


def _unsupported(scores: Sequence[Score]) -> list[str]:
    # A user's own evaluator may put anything under these names.
    lists = [score.metadata.get(name) for score in scores for name in ("unsupported", "fabricated")]
    return [text for found in lists if isinstance(found, list) for text in found if isinstance(text, str)]


def _lines(call: Call) -> Table:
    records = [
        msgspec.structs.asdict(line) | {"amount": money.rounded(line_amount(line)), "currency": call.currency}
        for line in call.cost_lines
    ]
    columns = [
        Column("Billed", lambda line: line["unit"].replace("_", " "), "name"),
        Column("Quantity", lambda line: f"{line['quantity']:,}"),
        Column("Rate", lambda line: Cell(line["rate"], note=f"per {line['per']:,}")),
        Column(call.currency or "Amount", lambda line: line["amount"]),
    ]
    return Table("cost", ("unit", "quantity", "rate", "per", "amount", "currency"), records, columns)


def _facts(visit: Visit, record: Record) -> list[tuple[str, Cell]]:
    facts = []
    for name, value in record.items():
        if value in (None, [], (), {}) or name in ("cost_lines", "tags"):
            continue
        link = visit.address.narrowed(_DIMENSION_OF[name], value, "/ui/calls") if name in _DIMENSION_OF else None
        if name in ("parent_call_id", "run_id"):
            link = visit.address.to(f"/ui/{'runs' if name == 'run_id' else 'calls'}/{value}")
        facts.append((name, Cell(value if isinstance(value, str) else to_json(value).decode(), link)))
    tags = [(f"tag:{name}", value) for name, value in record["tags"].items()]
    return facts + [(tag, Cell(value, visit.address.narrowed(tag, value, "/ui/calls"))) for tag, value in tags]


def _verdicts(scores: Sequence[Score], labels: dict[str, str]) -> Table:
    def verdict(score: Record) -> Cell:
        if score["reason"] == NOT_APPLICABLE:
            return badge(NOT_APPLICABLE)
        return badge(score["verdict"])._replace(note=score["reason"] or (score["label"] and f"label: {score['label']}"))

    columns = [
        Column("Evaluator", lambda score: Cell(score["evaluator"], note=score["judge_model"]), "name"),
        Column("Verdict", verdict, "word"),
        Column("Why", lambda score: score["feedback"], "prose"),
    ]
    records = [msgspec.structs.asdict(score) | {"label": labels.get(score.evaluator)} for score in scores]
    return Table("verdicts", (*Score.__struct_fields__, "label"), records, columns)
