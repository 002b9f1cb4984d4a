"""What there is to reach a model with: the usual keys, and inference servers on this machine."""

import asyncio
import os
from collections.abc import Sequence

import aiohttp

from tallygate.proxy import wire_json
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.upstreams import Upstream

USUAL_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "dashscope.aliyuncs.com": "DASHSCOPE_API_KEY",
    "dashscope-intl.aliyuncs.com": "DASHSCOPE_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.moonshot.cn": "MOONSHOT_API_KEY",
    "api.moonshot.ai": "MOONSHOT_API_KEY",
    "open.bigmodel.cn": "ZHIPUAI_API_KEY",
    "generativelanguage.googleapis.com": "GOOGLE_API_KEY",
}
_PROBE_SECONDS = 2


def usual_key_variable(upstream: Upstream) -> str | None:
    """Only a provider's own host is trusted with a key that the config did not name."""
    return USUAL_KEYS.get(upstream.base_url.host or "")


def keys_set() -> dict[str, bool]:
    return {name: bool(os.environ.get(name, "").strip()) for name in USUAL_KEYS.values()}


async def local_servers(addresses: Sequence[str]) -> dict[str, list[str]]:
    """The addresses that answer with a model list, and their models."""
    lists = await asyncio.gather(*map(_models_at, addresses))
    return {address: models for address, models in zip(addresses, lists, strict=True) if models is not None}


def model_names(body: bytes) -> list[str] | None:
    if "data" in (parsed := wire_json.parse_reply(body) or {}):
        return [wire_json.as_text(entry.get("id")) for entry in wire_json.as_objects(parsed["data"])]
    return None


async def _models_at(address: str) -> list[str] | None:
    upstream = Upstream("local", UpstreamSettings(base_url=address), None, None)
    try:
        status, body = await upstream.model_list(_PROBE_SECONDS)
    except (aiohttp.ClientError, TimeoutError):
        return None
    finally:
        await upstream.close()
    return model_names(body) if status == 200 else None
