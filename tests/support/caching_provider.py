"""A script that counts real tokens and caches prefixes by OpenAI's and Anthropic's published rules.

It shares no code with the product. Nothing in it expires, as a test's calls come within seconds.
"""

import json

import tiktoken

from tests.support import replies

_FEWEST_FOR_CLAUDE = {"claude-sonnet-4-5": 1024, "claude-haiku-4-5": 4096}
_BLOCKS_LOOKED_BACK = 20
OUTPUT_TOKENS = 50


class CachingScript:
    def __init__(self):
        self._encode = tiktoken.get_encoding("o200k_base").encode
        self._kept = set()

    def __call__(self, seen):
        body = seen.json
        model, blocks = body["model"], list(self._blocks(body))
        if seen.path.endswith("/messages"):
            usage = self._anthropic(model, blocks, "cache_control" in body)
            return replies.whole(replies.message_body(usage=usage, model=model))
        tokens = [token for block, _ in blocks for token in block]
        details = {"cached_tokens": self._openai(model, tokens)}
        if seen.path.endswith("/responses"):
            usage = {"input_tokens": len(tokens), "output_tokens": OUTPUT_TOKENS, "input_tokens_details": details}
            return replies.whole(replies.response_body(usage=usage, model=model))
        usage = {"prompt_tokens": len(tokens), "completion_tokens": OUTPUT_TOKENS, "prompt_tokens_details": details}
        return replies.chat(usage=usage, model=model)

    def _blocks(self, body):
        """Each one's tokens, and whether it is marked: tools, then the system prompt, then messages."""
        for tool in body.get("tools", ()):
            definition = {name: value for name, value in tool.items() if name != "cache_control"}
            yield self._encode(json.dumps(definition, separators=(",", ":"))), "cache_control" in tool
        system = {"role": "system", "content": body.get("system") or body.get("instructions") or []}
        for message in (system, *(body.get("messages") or body["input"])):
            content = message["content"]
            for block in [{"text": content}] if isinstance(content, str) else content:
                yield self._encode(f"<{message['role']}>{block['text']}"), "cache_control" in block

    def _openai(self, model, tokens):
        prefixes = {size: hash((model, *tokens[:size])) for size in range(1024, len(tokens) + 1, 128)}
        cached = max((size for size, prefix in prefixes.items() if prefix in self._kept), default=0)
        self._kept.update(prefixes.values())
        return cached

    def _anthropic(self, model, blocks, marks_the_end):
        ends, size, prefix = [], 0, model
        for tokens, _ in blocks:
            size, prefix = size + len(tokens), hash((prefix, *tokens))
            ends.append((size, prefix))
        marked = {place for place, (_, is_marked) in enumerate(blocks) if is_marked}
        marked |= {len(blocks) - 1} if marks_the_end else set()
        marked = [place for place in marked if ends[place][0] >= _FEWEST_FOR_CLAUDE[model]]
        looked_at = [end for place in marked for end in ends[max(0, place - _BLOCKS_LOOKED_BACK) : place + 1]]
        read = max((size for size, prefix in looked_at if prefix in self._kept), default=0)
        written = max((ends[place][0] for place in marked), default=0) - read
        self._kept.update(ends[place][1] for place in marked)
        return {
            "input_tokens": size - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": OUTPUT_TOKENS,
        }
