"""`tallygate serve`."""

import click

from tallygate.cli.options import with_config, with_judge
from tallygate.config import Config
from tallygate.service.serving.proxy_server import serve


@click.command("serve")
@click.option("--upstream", metavar="URL", help="The base URL of the first upstream. Default: OpenAI.")
@click.option("--host", help="Default: 127.0.0.1.")
@click.option("--port", type=int, help="Default: 8400.")
@click.option("--workers", type=int, help="Processes that share the port. Default: 1.")
@click.option("--take-over", is_flag=True, help="Take the port from the running proxy, which then drains and ends.")
@with_judge
@click.option("--sample", type=float, metavar="RATE", help="The share of answers to judge, from 0 to 1.")
@with_config(
    upstream="upstreams.*.base_url",
    host="listen.host",
    port="listen.port",
    workers="listen.workers",
    judge="evaluation.judge.model",
    sample="evaluation.sample_rate",
)
def command(config: Config, take_over: bool) -> None:
    """Run the proxy. Point your app's base URL at http://127.0.0.1:8400/v1. SIGHUP reloads the config.

    \b
    tallygate serve --upstream http://127.0.0.1:11434/v1
    """
    serve(config, take_over=take_over)
