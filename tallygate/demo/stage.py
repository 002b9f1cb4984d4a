"""Sets up the demo's provider, proxy and ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from aiohttp import web

from tallygate.config import Config, load_config
from tallygate.demo import script, traffic
from tallygate.demo.provider import ScriptedProvider
from tallygate.service.evaluation.judges import seat_evaluators
from tallygate.service.gateway import Gateway
from tallygate.service.serving.editions import Edition
from tallygate.service.serving.listener import address_of, listen
from tallygate.service.serving.proxy_server import proxy_running
from tallygate.service.serving.reloading import Plan


async def fill_ledger(folder: Path) -> Config:
    async with _provider() as provider_url:
        config = _config(folder, provider_url)
        gateway = Gateway(config)
        with listen("127.0.0.1", 0) as listener:
            base_url = f"{address_of(listener)}/v1"
            async with proxy_running(Plan(Edition(config), gateway, seat_evaluators(gateway)), listener):
                await traffic.send_calls(base_url, gateway)
        traffic.label_some(gateway)
        await traffic.run_evaluations(config)
        traffic.spread_over_days(gateway)
    return config


@asynccontextmanager
async def _provider() -> AsyncIterator[str]:
    http = web.Server(ScriptedProvider().handle, access_log=None, handler_cancellation=True)
    listener = listen("127.0.0.1", 0)
    address, server = address_of(listener), await asyncio.get_running_loop().create_server(http, sock=listener)
    try:
        yield address
    finally:
        server.close()
        await http.shutdown(0.1)


def _config(folder: Path, provider_url: str) -> Config:
    upstream = {"base_url": provider_url, "read_model_list": False}
    values = {
        "upstreams": {
            "scripted-judge": upstream | {"provider": "anthropic", "models": [script.JUDGE]},
            "scripted": upstream | {"provider": "openai"},
        },
        "context": {"download_vocabulary": False},
        "caps": [{"amount": 4, "period": "total", "per": "tag:team", "only": "search"}],
        "evaluation": {
            "sample_rate": 0.5,
            "judge": script.JUDGE,
            "evaluators": ["relevancy", {"name": "fact_check", "per_claim": True}],
            "concurrency": 16,
        },
    }
    (file := folder / "config.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return load_config(file)
