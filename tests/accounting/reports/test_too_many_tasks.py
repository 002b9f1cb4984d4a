import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, new_id
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import cost_report
from tests.support.books import book, call_at


def test_a_report_of_more_tasks_than_fit_is_refused_and_the_dearest_are_still_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(cost_report, "MOST_TASKS", 3)
    database = open_database(str(tmp_path / "books.db"))
    calls = [Call(new_id(n), timestamps.from_micros(n), cost=str(n), currency="USD") for n in range(1, 5)]
    ledger = Ledger(database, None)
    with database.transaction():
        ledger.add(calls[:3])
    assert len(cost_report.cost_report(database, Selection(), ["task"]).rows) == 3
    with database.transaction():
        ledger.add(calls[3:])
    with pytest.raises(UserError, match="more than 3 tasks"):
        cost_report.cost_report(database, Selection(), ["model", "task"])
    assert [row["cost"] for row in cost_report.dearest_tasks_report(database, Selection(), 2).rows] == ["4", "3"]


def test_the_dearest_are_listed_whatever_their_currency(launch):
    project, calls = launch(serve=False), [call_at("2026-06-01T08:00:00+00:00") for _ in range(3)]
    for call, cost, currency in zip(calls, "321", ("USD", "USD", "CNY"), strict=True):
        call.cost, call.currency = cost, currency
    book(project.database, calls)
    assert [row["cost"] for row in project.json("report", "--by", "task", "--limit", 2)["rows"]] == ["3", "2"]
