"""`tallygate prices`."""

import click
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from tallygate.accounting.prices import price_refresh
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.cli import output
from tallygate.cli.options import with_config
from tallygate.config import Config


@click.group("prices")
def command() -> None:
    """Look after the price table."""


@command.command("update")
@click.option("--url", default=DEFAULT_UPDATE_URL, help="A genai-prices feed. Default: the project's own.")
@with_config()
def update(config: Config, url: str) -> None:
    """Download the newest price table. Nothing else ever fetches it."""
    file = config.path(config.price_table)
    price_refresh.download(url, file)
    output.note(f"Saved {PriceTable(file).version} in {file}.")
    output.note("Restart the proxy to use it. Booked costs stay as they are until you run `tallygate reprice`.")
