"""A followed body is the one that aiohttp's parser alone would give, wherever the reads fall."""

import asyncio
import random
from itertools import accumulate, pairwise
from unittest import mock

from tallygate.proxy.upstream.reply_reader import ReplyReader

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b"data: an event of some length\n\n"


def chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


async def read_by_following(reads, dice):
    """Returns the body, and how many reads went past the parser."""
    reader, taken = ReplyReader(asyncio.get_running_loop()), []
    reader.transport = mock.Mock(is_closing=lambda: False)
    reader.expect_reply(has_body=True)
    reader.data_received(HEAD)
    _, body = await reader.read()

    def take(piece):
        taken.append(piece)
        return dice.random() < 0.9

    async def relay():
        while piece := await body.readany():
            taken.append(piece)
            await reader.follow(body, take)

    relaying = asyncio.create_task(relay())
    for data in reads:
        reader.data_received(data)
        for _ in range(dice.randrange(4)):
            await asyncio.sleep(0)
    async with asyncio.timeout(5):
        await relaying
    whole = b"".join(taken)
    return whole, len(whole) - body.total_bytes


def test_content_that_looks_like_chunks_is_never_taken_for_them():
    dice, bytes_past_parser = random.Random(1), 0
    for _ in range(300):
        contents = dice.choices([EVENT, EVENT, EVENT, b"1", b"1\r\n1", chunk(EVENT), chunk(EVENT) * 3], k=15)
        wire = b"".join(map(chunk, contents)) + b"0\r\n\r\n"
        chunk_ends = accumulate(len(chunk(content)) for content in contents)
        line_ends = [place + 2 for place in range(len(wire)) if wire.startswith(b"\r\n", place)]
        cuts = {0, len(wire), *dice.sample(range(len(wire)), 2), *dice.sample(line_ends, 12)}
        cuts.update(end for end in chunk_ends if dice.random() < 0.9)
        reads = [wire[start:end] for start, end in pairwise(sorted(cuts))]
        body, bypassed = asyncio.run(read_by_following(reads, dice))
        assert body == b"".join(contents)
        bytes_past_parser += bypassed
    assert bytes_past_parser > 5000
