from contextlib import closing
from types import SimpleNamespace

import pytest

from tallygate.accounting.connect import open_database
from tallygate.config import Config
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site
from tests.dashboard import ledgers


@pytest.fixture
def books(tmp_path):
    """An empty ledger, and its pages with no process or socket between."""
    config = Config(database=str(tmp_path / "tallygate.db"))
    site = Site(config, None)

    def get(url, status=200, form=None):
        reply = site.answer(Ask(*url.partition("?")[::2], form))
        assert reply.status == status, reply.body.decode()
        return reply.body.decode("utf-8-sig")

    with closing(open_database(config.database_location)) as database:
        yield SimpleNamespace(config=config, database=database, get=get)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A ledger with something for every panel, hostile text included."""
    config = Config(database=str(tmp_path_factory.mktemp("full") / "tallygate.db"))
    with closing(open_database(config.database_location)) as database:
        ledgers.fill(database, 300)
        yield SimpleNamespace(config=config, database=database, hostile=ledgers.add_hostile(database))
