"""Books files of a batch's results that were downloaded round the proxy."""

import gzip
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.batch_store import BatchStore, is_stand_in
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.storable import label
from tallygate.proxy import wire_json
from tallygate.proxy.dialects import DIALECTS
from tallygate.proxy.dialects.batches import BatchApi, ResultLine
from tallygate.proxy.late.manifests import IdDigest
from tallygate.proxy.late.results import Source, entry_of, mark_of, read_line
from tallygate.service.runtime import Runtime

_APIS = [dialect for dialect in DIALECTS if isinstance(dialect, BatchApi)]
_LINES_AT_ONCE = 1000
_MARKS_LOOKED_UP = 1000
# As the providers' consoles name their downloads: batch_67ab…_output.jsonl, msgbatch_01Hk…_results.jsonl.
_ID_IN_A_NAME = re.compile(r"(?:msg)?batch_[A-Za-z0-9-]+")
_SHORTEST_REAL_ID = 24


@dataclass
class Survey:
    """What a first reading of the files found."""

    api: BatchApi
    first: ResultLine
    model: str | None = None
    lines: int = 0
    ids: IdDigest = field(default_factory=IdDigest)
    marks: list[str] = field(default_factory=list)
    """Of the first lines that have ids of their own."""
    unreadable: list[str] = field(default_factory=list)
    """Where each such line is."""


@dataclass(frozen=True)
class ResultFiles:
    """Those of one batch."""

    paths: Sequence[Path]
    encoding: str | None

    def survey(self) -> Survey:
        """Raises UserError if there are no results in them."""
        survey = None
        unreadable = []
        for place, data in self._lines():
            apis = [survey.api] if survey else _APIS
            api, line = next(((api, line) for api in apis if (line := read_line(api, data))), (None, None))
            if api is None or line is None:
                unreadable.append(place)
                continue
            survey = survey or Survey(api, line)
            survey.lines += 1
            survey.ids.add(line.custom_id)
            survey.model = survey.model or label(line.body.get("model"))
            if line.own_id and len(survey.marks) < _MARKS_LOOKED_UP:
                survey.marks.append(mark_of(line))
        if survey is None:
            raise UserError(self._why_no_results())
        survey.unreadable = unreadable
        return survey

    def results(self, api: BatchApi) -> Iterator[ResultLine]:
        return filter(None, (read_line(api, data) for _, data in self._lines()))

    def _lines(self) -> Iterator[tuple[str, bytes]]:
        for path in self.paths:
            opener = gzip.open if path.suffix.lower() == ".gz" else open
            try:
                with opener(path, "rt", encoding=self.encoding or "utf-8-sig") as file:
                    for number, text in enumerate(file, 1):
                        if text.strip():
                            yield f"{path}:{number}", text.encode()
            except UnicodeError:
                raise UserError(f"{path} is not {self.encoding or 'UTF-8'} text; name its --encoding") from None
            except LookupError:
                raise UserError(f"there is no encoding {self.encoding!r}") from None
            except (OSError, EOFError) as error:
                raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

    def _why_no_results(self) -> str:
        place, data = next(self._lines(), (None, b""))
        if place is None:
            return f"{self.paths[0]} is empty"
        if any(api.read_request(wire_json.parse_reply(data) or {}) for api in _APIS):
            return f"{self.paths[0]} has a batch's requests; import the file of its results"
        return f"{place} is no result of an OpenAI or Anthropic batch; each line must be one whole JSON object"


def find_batch(store: BatchStore, files: ResultFiles, survey: Survey) -> str | None:
    """By lines that are booked already, by a file's name, or else by having just the `custom_id`s of one open batch."""
    booked_under = {line.batch for lines in store.lines_marked(survey.marks).values() for line in lines}
    booked_under = {batch for batch in booked_under if not is_stand_in(batch)}
    named = {found[0] for path in files.paths if (found := _ID_IN_A_NAME.search(path.name))}
    named = {name for name in named if len(name) >= _SHORTEST_REAL_ID or store.get(name).call_id}
    if len(named) > 1:
        raise UserError(f"these files are from {len(named)} batches; import each batch's files on their own")
    alike = {batch.id for batch in store.unsettled() if batch.manifest and batch.manifest.digest == str(survey.ids)}
    return next((found.pop() for found in (named, booked_under, alike) if len(found) == 1), None)


def find_source(runtime: Runtime, ledger: Ledger, survey: Survey, batch_id: str | None, upstream: str | None) -> Source:
    """It decides the price, unless the batch was submitted here."""
    redact = runtime.redactor.text
    if upstream:
        return Source.of(runtime.upstream_for("", upstream), redact)
    call_id = BatchStore(ledger.database).get(batch_id).call_id if batch_id else None
    if submitter := CallStore(ledger.database).get(call_id or ""):
        return Source(submitter.upstream, submitter.provider, submitter.terms or (), redact)
    takers = [
        each
        for each in runtime.upstreams.by_name.values()
        if each.takes(survey.model or "") and survey.first.dialect.may_be_spoken_by(each.provider)
    ]
    takers.sort(key=lambda each: each.provider != survey.api.maker)
    return Source.of(takers[0], redact) if takers else Source(None, survey.api.maker, (), redact)


def book(ledger: Ledger, files: ResultFiles, survey: Survey, source: Source, batch_id: str | None) -> int:
    """Returns how many lines were new."""
    file_id = f"imported-{survey.marks[0] if survey.marks else survey.ids}"
    entries = (entry_of(line, source, file_id, batch_id, is_imported=True) for line in files.results(survey.api))
    new = 0
    while some := list(islice(entries, _LINES_AT_ONCE)):
        new += ledger.take_news(some, patiently=True)
    return new
