"""What the presets blank, and what they leave. The examples are made up."""

import base64
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygate.evaluators.redaction.presets import PRESETS
from tallygate.evaluators.redaction.redactor import BLANK, Redactor


def redactor(*entries):
    return Redactor([re.compile(entry) for entry in entries])


EVERY = redactor(*PRESETS)
TAIL = "a1B2c3D4e5F6g7H8i9J0"
PRIVATE = {
    "email": ["ann@example.com", "o'neil.b+x@mail.example.co.uk", "123456@qq.com", "josé@example.es", "a＠example.cn"],
    "phone": [
        *(
            "13812345678",
            "138 1234 5678",
            "138-1234-5678",
            "+86 138 1234 5678",
            "+8613812345678",
            "１３８１２３４５６７８",
        ),
        *("010-62345678", "（021）6234 5678", "0755-2345 6789", "(415) 555-0132", "415-555-0132", "415.555.0132"),
        *("+1 415 555 0132", "1-800-555-0132", "+44 (0)20 7946 0958", "020 7946 0958", "07700 900123"),
        *("+33 1 23 45 67 89", "07700900123"),
    ],
    "card": [
        *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005", "2223003122003222"),
        *("6200 0000 0000 0005", "6205 5000 0000 0000 004", "4111\u00a01111\u00a01111\u00a01111"),
        *("４１１１１１１１１１１１１１１１", "3782 8224 6310 005", "3056 9309 0259 04", "4111\t1111\t1111\t1111"),
    ],
    "cn_id": ["11010519491231002X", "11010519491231002x", "110105 19491231 002X", "110105 1949 1231 002X"],
    "secret": [
        *(prefix + TAIL for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "xoxb-", "AIza", "tg-", "hf_")),
        "AKIA" + "IOSFODNN7EXAMPLE",
        f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n{TAIL}\n-----END RSA PRIVATE KEY-----",
    ],
}
CASES = [(preset, value) for preset, values in PRIVATE.items() for value in values]
SENTENCES = [
    "{}",
    "Mine is {}.",
    "我的是{}，谢谢",
    "请用{}联系",
    "({})",
    '"{}"',
    r"line\n{}\nline",
    r"\u662f{}",
    "a, {}, b",
]


@pytest.mark.parametrize(("preset", "value"), CASES)
def test_it_is_blanked_whole_wherever_it_stands(preset, value):
    for sentence in SENTENCES:
        for redacting in (redactor(preset), EVERY):
            assert redacting.text(sentence.format(value)) == sentence.format(BLANK)


@pytest.mark.parametrize(
    "marked",
    [
        "Call me at <4155550132> today",
        "Tel<13812345678>QQ",
        "电话：<62345678>。",
        "身份证号是<110105194912310021>",
        "身份证 <110105491231002>",
        "<4111 1111 1111 1111> 12/28",
        "<4111 1111 1111 1111> 123",
        "In 2024 <4111 1111 1111 1111> was used",
        "<13812345678>/<13912345678>",
        "password: <hunter2>, thanks",
        "My password is <Tr0ub4dor&3>.",
        "密码是<abc12345>，别告诉别人",
        'DB_PASSWORD="<swordfish>"',
        f"Authorization: Bearer <{TAIL}>",
        "postgres://app:<s3cret>@localhost/books",
        "https://example.com/?to=<ann%40example.com>&x=1",
        "To:\n-<ann@example.com>\n+<bob@example.com>",
        r"C:\Users\<ann@example.com>, or in Markdown <ann\_lee@example.com>",
        "<415-555-0132>x12",
        "password   = <hunter22>",
        "**Password:** <hunter22>",
        r"It sent {\"password\": \"<hunter22>\"}",
        'export DB_PASSWORD="<correct horse battery>"',
        f"GITLAB_TOKEN=<{TAIL}> https://example.com/?token=<{TAIL}>&x=1",
        f"authorization: basic <{TAIL}>",
        "postgres://app:<s3@cret>@localhost/books",
    ],
)
def test_its_surroundings_can_give_it_away(marked):
    assert EVERY.text(re.sub("[<>]", "", marked)) == re.sub("<.*?>", BLANK, marked)


@pytest.mark.parametrize(
    "text",
    [
        "Send an email, or phone about the card; it is no secret.",
        "2026-06-01 08:20:15, 2026.06.01, 1999-2004, 2026年6月1日, phone: 2026-06-01",
        "1717230015 1717230015123 20260601082015 0.13812345678 3.4111111111111111 +1.2345678901",
        "Order 4111 1111 1111 1112, 订单号202606011234567890, 110105194912310021, SF13812345678",
        "$1,234,567.89 ¥13,812,345,678 200 300 4000 ISBN 978-7-115-54608-1 192.168.100.200 v10.200.3000",
        "550e8400-e29b-41d4-a716-446655440000 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "logo@2x.png react@18.2.0 @pytest.mark.slow git@example.com:team/repo.git",
        "task-a1B2c3D4e5F6g7H8i9J0 sk-learn-compatible-estimators hf_hub_download_with_retries",
        "The password is incorrect. Password: required. 密码是什么？ api_key=os.environ['KEY'] password=password",
        'input("Password: ") or print("password: " + typed + "!"); labels = {"password": "Your password here"}',
        f"next_page_token={TAIL} EOS_TOKEN=end_of_the_whole_text",
        '{"max_tokens": 100000,  "created": 1717230015}',
    ],
)
def test_what_only_looks_alike_is_left(text):
    assert EVERY.text(text) == text


def test_arguments_are_still_json_with_their_numbers_names_and_secrets_blanked():
    arguments = {"to": 13812345678, "phone": "4155550132", "ann@example.com": 1, "password": "open sesame", "n": 3}
    blanked = {"to": BLANK, "phone": BLANK, BLANK: 1, "password": BLANK, "n": 3}
    assert json.loads(EVERY.text(json.dumps(arguments))) == blanked


def test_a_long_chain_of_prefixes_is_tried_once():
    [keys, *_] = PRESETS["secret"]
    assert keys.pattern.search("sk-" * 100, 1) is None


def test_names_in_another_spelling_are_presets_and_still_patterns():
    assert redactor("Email, CN-ID", "SECRET").text("ann@example.com 11010519491231002X SECRET") == " ".join([BLANK] * 3)


@given(st.sampled_from(CASES), st.integers(-80, 10))
def test_a_windows_edge_hides_nothing(case, offset):
    before = "好" * (32768 + offset)
    assert redactor(case[0]).text(f"{before}{case[1]}。") == f"{before}{BLANK}。"


@given(st.integers(0, 1100), st.integers(768, 3000))
def test_media_is_kept_whole_or_left_out_whole_and_the_text_around_it_is_searched(offset, size):
    encoded = base64.b64encode(random.Random(size).randbytes(size)).decode()
    text = "好" * offset + "7 {} 7"
    digits = redactor(r"\d")
    assert digits.text(text.format(encoded), media_bytes=4000) == text.replace("7", BLANK).format(encoded)
    note = f"[{len(encoded)} characters of base64 left out]"
    assert digits.text(text.format(encoded)) == text.replace("7", BLANK).format(note)
