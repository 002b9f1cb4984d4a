"""An atheris target for the SSE and dialect readers. `make fuzz` runs it for ten minutes."""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tallygate.proxy"]):
    from tallygate.proxy import wire_json
    from tests.support import readers, replies


def swapped(body, donor):
    """Byte mutations seldom keep JSON valid, so one value also gets another type."""
    kinds = [
        None,
        True,
        -1,
        1.5,
        10**30,
        "",
        "\ud800",
        [],
        [None],
        [[]],
        {},
        {"type": []},
        donor.PickValueInList(readers.WORDS),
    ]
    holder = body
    while holder:
        key = donor.PickValueInList(list(holder) if isinstance(holder, dict) else list(range(len(holder))))
        if not isinstance(holder[key], dict | list) or donor.ConsumeIntInRange(0, 3) == 0:
            holder[key] = donor.PickValueInList(kinds)
            break
        holder = holder[key]
    return body


def one_input(data):
    choices, content = data[:8], data[8:]
    with suppress(wire_json.TooDeep):
        readers.check_any_stream(content, sorted(set(choices)))
        if (body := wire_json.parse(content)) is not None and not wire_json.nests_deeper(body, 200):
            readers.check_any_object(body)
            readers.check_any_object(swapped(body, atheris.FuzzedDataProvider(choices)))


def seeds():
    streams = (replies.chat_stream(), replies.response_stream(), replies.message_stream())
    schema = {"properties": {"a": {"type": "array", "items": {"enum": [1]}}}}
    parts = [{"type": "image_url", "image_url": {"url": "data:,iVBORw0KGgo="}}, {"type": "tool_result", "content": "x"}]
    turns = [{"role": "user", "content": parts}, replies.chat_body(tools=[("f", "{}")])["choices"][0]["message"]]
    request = {"messages": turns, "input": turns, "tools": [{"name": "f", "parameters": schema}]}
    bodies = (replies.chat_body(tools=[("f", "{}")]), replies.response_body(), replies.message_body(), request)
    events = [step for reply in streams for step in reply.body]
    yield from (b"".join(reply.body) for reply in streams)
    yield from (event[event.index(b"data:") + 5 :] for event in events)
    yield from (json.dumps(body).encode() for body in bodies)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(bytes(8) + seed)
        words.write_text("".join(f'"{word}"\n' for word in {*readers.KEYS, *readers.WORDS}))
        atheris.Setup([*sys.argv, f"-dict={words}", str(corpus)], one_input)
        atheris.Fuzz()
