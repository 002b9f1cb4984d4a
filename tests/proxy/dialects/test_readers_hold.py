"""Properties of the code that reads other people's bytes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing import sse
from tallygate.proxy.dialects.framing.json_array import EventsOrArray
from tallygate.proxy.dialects.framing.ndjson import JsonLines
from tests.support.readers import KEYS, WORDS, check_any_object, check_any_stream

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=3)
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.sampled_from(KEYS), v, max_size=5)
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=8)
PIECES = st.sampled_from(
    [b"\n", b"\r", b"\r\n", b"\n\n", b":", b"data: ", b"event: error", b"{}", "你".encode(), b"[DONE]"]
)


@given(st.lists(PIECES, max_size=30), st.sets(st.integers(1, 100)))
def test_framing_keeps_every_byte_of_any_stream(pieces, cuts):
    check_any_stream(b"".join(pieces), sorted(cuts))


@given(
    st.lists(st.lists(st.text("ab 你:{", min_size=1), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sets(st.integers(1, 150)),
)
def test_events_are_the_same_at_any_split(events, line_end, cuts):
    data = "".join("".join(f"data: {line}{line_end}" for line in lines) + line_end for lines in events).encode()
    framer, cuts = sse.Framer(), sorted(cuts)
    framed = [event for a, b in zip([0, *cuts], [*cuts, None], strict=True) for event in framer.feed(data[a:b])]
    assert [sse.fields(event)[1].decode().split("\n") for event in framed] == events and not framer.pending


@pytest.mark.slow
@settings(max_examples=200)
@given(OBJECTS)
def test_every_dialect_reads_any_json(body):
    check_any_object(body)


@given(OBJECTS.filter(lambda body: "NaN" not in json.dumps(body)), st.sampled_from([None, 2]))
def test_an_edit_changes_only_its_field(body, indent):
    raw = json.dumps(body, indent=indent).encode() + b"\n"
    assert json.loads(wire_json.edit(raw, body, {"extra": {"a": 1}})) == body | {"extra": {"a": 1}}
    assert json.loads(wire_json.edit(raw, body, {"usage": None})) == {k: v for k, v in body.items() if k != "usage"}


def framed(framing, data, cuts):
    framer = framing.new_framer()
    frames = [frame for a, b in zip([0, *cuts], [*cuts, None], strict=True) for frame in framer.feed(data[a:b])]
    assert b"".join(frames) + framer.flush() == data
    return [framing.read(frame) for frame in frames]


@given(
    st.lists(st.dictionaries(st.text('"\\{}[],你\n', max_size=4), st.lists(st.text('"\\]}', max_size=3))), max_size=4),
    st.sets(st.integers(1, 150)).map(sorted),
    st.sampled_from([None, 2]),
)
def test_arrays_and_lines_give_the_same_objects_at_any_split(objects, cuts, indent):
    *items, end = framed(EventsOrArray(), json.dumps(objects, indent=indent, ensure_ascii=False).encode(), cuts)
    assert [event.body for event in items] == objects and end.is_last
    data = "".join(json.dumps(each) + "\n" for each in objects).encode()
    assert [event.body for event in framed(JsonLines(), data, cuts)] == objects


@given(st.lists(PIECES | st.sampled_from([b"[", b"]", b"{", b'"', b"\\"]), max_size=30), st.sets(st.integers(1, 60)))
def test_arrays_and_lines_keep_every_byte_of_any_stream(pieces, cuts):
    for framing in (EventsOrArray(), JsonLines()):
        framed(framing, b"".join(pieces), sorted(cuts))
