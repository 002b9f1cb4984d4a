from contextlib import closing
from types import SimpleNamespace

import pytest

from tallygate.accounting.database.connect import open_database
from tallygate.config import Config
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site
from tests.tallygate.dashboard import ledgers


def _config(folder, ledger, **more):
    return Config.model_validate({"database": ledger if "://" in ledger else str(folder / ledger), **more})


@pytest.fixture
def books(tmp_path, new_ledger):
    """An empty ledger, and its pages with no process or socket between."""
    config = _config(tmp_path, new_ledger())
    site = Site(config, None)

    def get(url, status=200, form=None):
        reply = site.answer(Ask(*url.partition("?")[::2], form))
        assert reply.status == status, reply.body.decode()
        return reply.body.decode("utf-8-sig")

    with closing(open_database(config.database_location)) as database:
        yield SimpleNamespace(config=config, database=database, get=get)


@pytest.fixture(scope="module")
def full(tmp_path_factory, new_ledger):
    """A ledger with something for every panel, hostile text included."""
    config = _config(tmp_path_factory.mktemp("full"), new_ledger(), caps=[{"amount": 10, "per": "user"}])
    with closing(open_database(config.database_location)) as database:
        ledgers.fill(database, 300)
        yield SimpleNamespace(config=config, database=database, hostile=ledgers.add_hostile(database))
