import json
import random
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygate.proxy import json_slices, wire_json

TEXT = st.text('\\"{}[]:,ud8 \n\0é中😀', max_size=30)
JSON = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)
# A slice must hold the longest character, which is a pair of escapes.
SLICE_BYTES = range(12, 60)


def in_slices_alone(data, slice_bytes):
    with patch.object(wire_json, "parse", side_effect=AssertionError("it was parsed in one step")):
        return json_slices.parse(data, slice_bytes)


@pytest.mark.slow
@given(st.dictionaries(TEXT, JSON), st.sampled_from(SLICE_BYTES), st.booleans(), st.sampled_from([None, 0, 3]))
def test_slices_give_what_one_step_does_wherever_they_fall(body, slice_bytes, is_ascii, indent):
    data = json.dumps(body, ensure_ascii=is_ascii, indent=indent).encode()
    assert repr(in_slices_alone(data, slice_bytes)) == repr(wire_json.parse(data))


@pytest.mark.parametrize(
    "data", [b'{"a":1,"b":"%b","a":2}' % (b"x" * 40), b'{"a":%b}' % (b"[1," * 50 + b"2" + b"]" * 50)]
)
def test_repeated_names_and_deep_lists_are_read_in_slices(data):
    for slice_bytes in (*SLICE_BYTES, 1000):
        assert repr(in_slices_alone(data, slice_bytes)) == repr(wire_json.parse(data))


def test_damaged_text_gives_what_one_step_does():
    chance = random.Random(1)
    whole = '{"a": [1.5, {"b": "é😀\\ud83d\\ude00 and \\"more\\" \\\\"}, [], null], "c": {"d": [true, "e"]}}'.encode()
    damage = [b"", b"NaN", b"\\ud83d", b"\xef\xbb\xbf", *(bytes([byte]) for byte in b'{}[]",:\\ \n\f0\x80')]
    for place in range(len(whole) + 1):
        for inserted in damage:
            for rest in (whole[place:], whole[place + 1 :], b""):
                data = whole[:place] + inserted + rest
                assert repr(json_slices.parse(data, chance.choice(SLICE_BYTES))) == repr(wire_json.parse(data)), data


def test_endless_nesting_is_too_deep():
    with pytest.raises(wire_json.TooDeep):
        json_slices.parse(b'{"a":' + b"[" * 100_000)
