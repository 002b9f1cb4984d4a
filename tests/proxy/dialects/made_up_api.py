"""An API that nobody speaks, with its own path, key header, framing and errors. This file is all that it takes."""

import re

from tallygate.accounting.call import Usage
from tallygate.cli import main
from tallygate.proxy import dialects, wire_json
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.framing.base import Event
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt

RECORD_END = b"\x1e"


class RecordFramer:
    def __init__(self):
        self.pending = bytearray()

    def feed(self, chunk):
        *records, rest = (self.flush() + chunk).split(RECORD_END)
        self.pending += rest
        return [record + RECORD_END for record in records]

    def flush(self):
        rest = bytes(self.pending)
        self.pending.clear()
        return rest


class Records:
    def is_named_by(self, content_type):
        return content_type == "application/x-records"

    def opens(self, first_bytes, content_type):
        return RECORD_END in first_bytes

    def new_framer(self):
        return RecordFramer()

    def read(self, frame):
        return Event(wire_json.parse_reply(frame.removesuffix(RECORD_END)))


class Oracle(Dialect):
    name = "oracle"
    operation = "chat"
    prompt_field = "riddle"
    framing = Records()
    key_header = "x-oracle-token"

    def match(self, method, path):
        found = re.fullmatch(r"/v7/oracles/([^/]+)/(speak|murmur)", path)
        return found and PathFacts(path, has_own_version=True, model=found[1], streams=found[2] == "murmur")

    def read_prompt(self, body):
        prompt = Prompt()
        prompt.add("user", body.get("riddle"))
        return prompt

    def read_reply(self, body, reply):
        reply.add(body.get("words"), reply.answer)
        if "toll" in body:
            reply.set_usage(body["toll"])
            reply.finish_reason = "spoken"

    def read_usage(self, native):
        return Usage(native["heard"], native["said"])

    def word_error(self, refusal):
        return {"omen": refusal.code}


if __name__ == "__main__":
    dialects.register(Oracle())
    main()
