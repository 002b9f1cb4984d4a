"""A ledger of format 1 gets roll-ups by the requested model, on either database."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tests.support.books import PRICER, book, call_at

pytestmark = pytest.mark.sql
START = datetime(2026, 6, 1, 17, tzinfo=UTC)
TABLES = ("_days", "_quarters", "_tag_days", "_tag_quarters", "_user_days", "_prompt_days")


def some_calls():
    return [
        call_at(
            START + timedelta(minutes=7 * n),
            Usage(1000 + n, 500, extra_units={"widgets": 1} if n % 4 == 0 else None),
            request_model=("gpt-4o", None)[n % 2],
            model=("gpt-4o-2024-08-06", "homemade", None)[n % 3],
            tags={"team": "搜索", "n": str(n % 2)},
            user=("ann", None)[n % 5 == 0],
        )
        for n in range(80)
    ]


def assert_sums_are_the_calls(database):
    for selection in (Selection(), Selection(filters={"model": ["gpt-4o"]}, zone=ZoneInfo("Asia/Kathmandu"))):
        for by in (["request_model", "model"], ["hour"], ["tag:team", "day"], ["user"], ["prompt"]):
            summed = rollups.sums(database, selection, by)
            assert summed and summed == rollups.sums(database, selection, by, from_calls=True)


def test_migrated_sums_are_the_calls_and_stay_so_through_later_changes(launch):
    project = launch(serve=False)
    old = book(project.database, some_calls())
    with project.database.transaction():
        for table in TABLES:
            for column in ("request_model", "incomplete_calls"):
                project.database.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        project.database.execute("DELETE FROM _migrations WHERE name = 'rollups_by_request_model'")
    with closing(open_database(project.location)) as database:
        assert_sums_are_the_calls(database)
        book(database, some_calls())
        for call in old[::2]:
            call.model = "renamed"
        with database.transaction():
            Ledger(database, PRICER).replace(old[::2])
        assert_sums_are_the_calls(database)
