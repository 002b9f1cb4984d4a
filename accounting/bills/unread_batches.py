"""The batches that a provider may have billed, and whose results the books have not seen."""

from collections.abc import Collection
from datetime import date, datetime, timedelta, tzinfo
from typing import NamedTuple

from tallygate.accounting.bills.names import key_of
from tallygate.accounting.bills.pairing import Pair
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.batch_store import BatchStore
from tallygate.accounting.ledger.call_store import CallStore


class UnreadBatch(NamedTuple):
    id: str
    day: date
    families: set[tuple[str, ...]]
    """Of its models. Empty if its input was not seen."""

    def may_be_in(self, pair: Pair) -> bool:
        is_in_time = self.day <= pair.day <= self.day + timedelta(days=1)
        return is_in_time and (not self.families or not pair.name or pair.key.family in self.families)


def unread_batches(database: Database, upstreams: Collection[str], zone: tzinfo) -> list[UnreadBatch]:
    found = []
    for batch in BatchStore(database).unsettled():
        submitter = CallStore(database).get(batch.call_id or "")
        if submitter and submitter.upstream in upstreams:
            day = datetime.fromisoformat(submitter.started_at).astimezone(zone).date()
            models = batch.manifest.models if batch.manifest else []
            found.append(UnreadBatch(batch.id, day, {key_of(model).family for model in models}))
    return found
