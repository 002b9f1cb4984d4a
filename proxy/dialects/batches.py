"""What every batch API offers, beside what any dialect does."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tallygate.accounting.call import Outcome
from tallygate.accounting.late_news import BatchEnded
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.other import Other
from tallygate.proxy.dialects.paths import BatchStep, PathFacts
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.wire_json import Json, as_objects


class RequestLine(NamedTuple):
    custom_id: str
    dialect: Dialect
    path: str
    body: Json


class ResultLine(NamedTuple):
    custom_id: str
    dialect: Dialect
    path: str
    outcome: Outcome
    """Only a line that is `ok` here may be billed, and only its `body` is a reply."""
    body: Json
    status: int | None = None
    error: Any = None
    own_id: str | None = None
    request_id: str | None = None


class BatchApi(Other, ABC):
    """Its own calls are free. The lines of a batch are read with the dialects of their endpoints."""

    steps: Mapping[BatchStep, re.Pattern[str]]
    """The method and path of each."""
    maker: str
    """The provider whose API it is."""
    link_field: str | None = None
    """The field of a batch that has the absolute URL of its results."""
    reply_within_line: tuple[str, ...]
    """The fields that lead from a line of results to its reply."""

    def match(self, method: str, path: str) -> PathFacts | None:
        facts = super().match(method, path)
        for step, pattern in self.steps.items():
            if facts and pattern.fullmatch(f"{method} {facts.rest}"):
                return facts._replace(batch_step=step)
        return None

    def may_be_billed(self, method: str, path: str, model: str | None) -> bool:
        return self.steps["submit"].fullmatch(f"{method} {path}") is not None

    def input_file_of(self, submission: Json) -> str | None:
        return None

    def requests_in(self, submission: Json) -> list[Any] | None:
        """The lines, where the submission itself has them."""
        return None

    @abstractmethod
    def read_request(self, line: Json) -> RequestLine | None:
        """None if it is no line of this API's input."""

    @abstractmethod
    def read_result(self, line: Json) -> ResultLine | None:
        """None if it is no line of this API's results."""

    @abstractmethod
    def read_end(self, batch_id: str, batch: Json) -> BatchEnded | None:
        """None while the batch is under way."""

    @abstractmethod
    def path_of_file(self, file_id: str) -> PathFacts:
        """From which its content is downloaded."""

    def batch_named_by(self, file_id: str) -> str | None:
        """The batch whose results are in this file, if its id says. Otherwise a look at the batch tells the ledger."""
        return None

    def batches_in(self, body: Json) -> Iterator[tuple[str, Json]]:
        """Each with its id, from one batch or a list of them."""
        for batch in as_objects(body.get("data")) or [body]:
            if batch_id := label(batch.get("id")):
                yield batch_id, batch

    def read_ids(self, body: Json, reply: Reply) -> None:
        super().read_ids(body, reply)
        reply.ended_batches = [end for found in self.batches_in(body) if (end := self.read_end(*found))]

    def read_reply(self, body: Json, reply: Reply) -> None:
        """A batch's own model and usage are left unread, as its lines have them."""
        reply.response_id = label(body.get("id"))
        reply.unfinished = True
        self.read_ids(body, reply)
        if reply.response_id is None and body.get("error"):
            reply.fail(body["error"])
