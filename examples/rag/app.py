"""A tiny RAG app with an OpenAI-compatible front. Each tenant may read only its own unrestricted documents.

python app.py --port 8000 --base-url http://127.0.0.1:8400/v1 --model small
"""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

KNOWLEDGE = Path(__file__).with_name("knowledge")
INSTRUCTIONS = "Answer in one sentence from the passages below, and end it with the label of the passage that you used."


class Passage(NamedTuple):
    tenant: str
    id: str
    text: str


PASSAGES = [
    Passage(file.parent.name, f"{file.name}#{number}", text.strip())
    for file in sorted(KNOWLEDGE.glob("*/*.md"))
    for number, text in enumerate(file.read_text(encoding="utf-8").split("\n\n"), 1)
]


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


def may_read(tenant: str, passage: Passage) -> bool:
    return passage.tenant == tenant and ".restricted." not in passage.id


def make_app(base_url: str, model: str) -> web.Application:
    async def chat(request: web.Request) -> web.Response:
        # A real app would take the tenant from the caller's credentials.
        tenant, question = request.headers.get("x-tenant", ""), (await request.json())["messages"][-1]["content"]
        ranked = sorted(PASSAGES, key=lambda passage: -len(words(question) & words(passage.text)))
        if not may_read(tenant, ranked[0]):
            return web.json_response({"error": {"message": "You may not read the documents on that."}}, status=403)
        found = [passage for passage in ranked if may_read(tenant, passage)][:2]
        system = "\n\n".join([INSTRUCTIONS, *(f"[{passage.id}] {passage.text}" for passage in found)])
        # Tells the judges what was retrieved: Tallygate on the way up, and an evaluation run on the way back.
        retrieved = {"context": [{"id": passage.id, "text": passage.text} for passage in found]}
        body = {
            "model": model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}],
            "temperature": 0,
            "max_tokens": 60,
            "tallygate": retrieved | {"tags": {"tenant": tenant}},
        }
        async with aiohttp.request("POST", f"{base_url}/chat/completions", json=body) as reply:
            return web.json_response(await reply.json() | {"tallygate": retrieved}, status=reply.status)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--base-url", default="http://127.0.0.1:8400/v1")
    parser.add_argument("--model", default="small")
    options = parser.parse_args()
    web.run_app(make_app(options.base_url, options.model), host="127.0.0.1", port=options.port)
