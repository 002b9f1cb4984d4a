"""`tallygate eval worker`."""

import click

from tallygate.cli.options import with_config, with_judge
from tallygate.config import Config
from tallygate.service.serving.proxy_server import judge_only

# For a config whose proxies do no judging themselves, and so have a concurrency of 0.
_DEFAULT_CONCURRENCY = 4


@click.command("worker")
@click.option("--concurrency", type=click.IntRange(1, 256), help="Answers judged at once. Default: the config's, or 4.")
@with_judge
@with_config(judge="evaluation.judge.model")
def command(config: Config, concurrency: int | None) -> None:
    """Judge sampled answers apart from the proxies. Any number of workers may share the queue."""
    judge_only(config, lambda config: concurrency or config.evaluation.concurrency or _DEFAULT_CONCURRENCY)
