import pytest

from tallygate.accounting.call import Usage
from tests.support.books import book, call_at


@pytest.fixture(scope="module")
def june(launch_shared):
    """gpt-4o at 2.50 and 10: 1,250 on 1 June and 7.50 on 13 June."""
    project = launch_shared(serve=False)
    calls = [
        call_at("2026-06-01T12:00Z", Usage(300_000_000, 50_000_000)),
        call_at("2026-06-13T12:00Z", Usage(1_000_000, 500_000)),
    ]
    book(project.database, calls)
    return project
