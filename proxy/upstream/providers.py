"""Which upstreams are surely one provider, and so have no use for another's key."""

import re

from yarl import URL

from tallygate.accounting.prices.billing_rules import BEDROCK_HOST
from tallygate.proxy.loopback import is_loopback

# Hosts that relay the caller's key to other providers, such as Cloudflare's and Azure's API gateways, are left out.
_BY_DOMAIN = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "services.ai.azure.com": "azure",
    "generativelanguage.googleapis.com": "google",
    "openrouter.ai": "openrouter",
    "api.cerebras.ai": "cerebras",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.minimax.io": "minimax",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshotai",
    "api.moonshot.cn": "moonshotai",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.voyageai.com": "voyageai",
    "api.x.ai": "x-ai",
    "api.z.ai": "zai",
    "open.bigmodel.cn": "zhipuai",
    "dashscope.aliyuncs.com": "dashscope",
    "dashscope-intl.aliyuncs.com": "dashscope",
}
_VERTEX = re.compile(r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com")
_OLLAMA_PORT = 11434


def openai_path_at(base_url: URL) -> str:
    """What goes before a path in OpenAI's style. A native API's base URL is an origin, where such paths are not."""
    path = base_url.raw_path.rstrip("/")
    if path:
        return path
    if base_url.host == "generativelanguage.googleapis.com":
        return "/v1beta/openai"
    if bedrock := BEDROCK_HOST.fullmatch(base_url.host or ""):
        return "/v1" if "mantle" in bedrock[0] else "/openai/v1"
    return "/v1" if base_url.port == _OLLAMA_PORT else ""


def known_provider(base_url: URL, declared: str | None) -> str | None:
    """The host decides. Another machine's name is a gateway's, whatever prices its `provider` asks for.

    An address on this machine has no name to go by, as with a tunnel, so there the config is taken at its word.
    """
    host = (base_url.host or "").rstrip(".")
    if _VERTEX.fullmatch(host):
        return "google"
    for domain, provider in _BY_DOMAIN.items():
        if host == domain or host.endswith(f".{domain}"):
            return provider
    if BEDROCK_HOST.fullmatch(host):
        return "aws"
    return declared if is_loopback(host) and declared in (*_BY_DOMAIN.values(), "aws") else None
