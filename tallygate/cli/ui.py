"""`tallygate ui`."""

import click

from tallygate.cli.options import with_config
from tallygate.config import Config
from tallygate.service.serving.dashboard_server import serve_dashboard


@click.command("ui")
@click.option("--host", default="127.0.0.1", help="Default: 127.0.0.1. Beyond loopback, it asks for a key.")
@click.option("--port", type=click.IntRange(0, 65535), default=8401, help="Default: 8401.")
@with_config()
def command(config: Config, host: str, port: int) -> None:
    """Serve the dashboard alone, over any ledger. A running proxy also has it, at /ui."""
    serve_dashboard(config, host, port, reloads=True)
