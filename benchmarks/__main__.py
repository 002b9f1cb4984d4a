import resource

import click

from benchmarks import archive, batches, books, neighbours, pages, relay, savings, tasks, team, writers
from benchmarks.processes import Servers, Target

_ON_THE_RELAY = (relay.calls, relay.streams, relay.latency, relay.stalls, relay.footprint, relay.stalled_judge)
# Intake is last, because it changes this process's garbage collector for good.
SECTIONS = {
    section.__name__: section
    for section in (
        *_ON_THE_RELAY,
        neighbours.neighbours,
        batches.batches,
        team.keys,
        team.rates,
        team.caps,
        team.limits,
        books.reports,
        archive.archive,
        savings.savings,
        pages.pages,
        tasks.tasks,
        tasks.agents,
        writers.writers,
        team.intake,
    )
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--peer", type=(str, int), metavar="URL PID", help="Another proxy on this machine, to measure alongside.")
@click.option("--peer-share", default=1.0, help="The share of the load that the peer gets, if it is slow.")
@click.option("--upstream-port", default=0, help="A fixed port for the mock provider, to point the peer at.")
def main(sections: tuple[str, ...], peer: tuple[str, int] | None, peer_share: float, upstream_port: int) -> None:
    """Runs the named benchmarks, or all. Leave the machine otherwise idle."""
    if peer and not upstream_port:
        raise click.UsageError("point the peer at http://127.0.0.1:PORT/v1, and pass that --upstream-port")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    peers = [Target("peer", peer[0].rstrip("/"), peer[1], load_share=peer_share)] if peer else []
    for name in sections or SECTIONS:
        with Servers(upstream_port) as servers:
            SECTIONS[name](servers, peers)


main()
