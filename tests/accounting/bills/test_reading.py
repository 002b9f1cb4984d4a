"""Bills as consoles, spreadsheets and people write them."""

import json
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.bills.reading.files import read_bills
from tallygate.accounting.bills.reading.labels import read_label
from tallygate.accounting.bills.reading.layouts import Reading
from tallygate.accounting.bills.reading.numbers import Numbers
from tallygate.accounting.errors import UserError

FIRST, THIRTEENTH = 1780272000, 1781308800
OPENAI_PAGES = [
    {"data": [{"start_time": at, "end_time": at + 86400, "results": [result]}], "has_more": at == FIRST}
    for at, result in [
        (FIRST, {"amount": {"value": 1250, "currency": "usd"}, "line_item": "gpt-4o, input"}),
        (THIRTEENTH, {"amount": {"value": "7.50000000000000000000", "currency": "usd"}, "line_item": "gpt-4o, output"}),
    ]
]
CENTS = [("2026-06-01T00:00:00Z", "125000"), ("2026-06-13T00:00:00Z", "750.0")]
SAME_BILL = {
    "plain": "date,model,cost\n2026-06-01,gpt-4o,1250\n2026-06-13,gpt-4o,7.5\n",
    "german": "Date;Model;Cost\n01.06.2026;gpt-4o;1.250,00\n13.06.2026;gpt-4o;7,50\n",
    "american": '\ufeffDate,Model,Cost (USD)\r\n6/1/26 12:00 AM,gpt-4o,"$1,250.00"\r\n6/13/26 13:30,gpt-4o,$7.50 \r\n',
    "british": "DATE\tMODEL\tAMOUNT\n01/06/2026\tgpt-4o\t1.25E+03\n13/06/2026\tgpt-4o\t7.5 USD\n",
    "chinese": "date,model,cost\n2026年6月1日,gpt-4o,１２５０\n20260613,gpt-4o,7.5\n合计,,1257.5\n",
    "names of months": 'date,model,cost\n"June 1, 2026",gpt-4o,1 250\n13-Jun-26,gpt-4o,7.5\n',
    "serial days": "date,model,cost\n46174,gpt-4o,1250\n46186,gpt-4o,7.5\n",
    "title and sum": "June\n\n,date,model,cost\n,2026/6/1,gpt-4o,1250\n,,,\n,2026/6/13,gpt-4o,7.5\n,,,1257.5\nEnd\n",
    "cents": "date,model,cost_cents\n2026-06-01,gpt-4o,125000\n2026-06-13,gpt-4o,750\n",
    "openai's console": "start_time,end_time,amount_value,amount_currency,line_item\n"
    f'{FIRST},{FIRST + 86400},1250.0,usd,"gpt-4o, input"\n{FIRST + 86400},{FIRST + 172800},,,\n'
    f'{THIRTEENTH},{THIRTEENTH + 86400},7.5,usd,"gpt-4o, output"\n',
    "a list of pages": json.dumps(OPENAI_PAGES, indent=1),
    "page after page": "".join(map(json.dumps, OPENAI_PAGES)),
    "anthropic's buckets": json.dumps(
        {"data": [{"starting_at": at, "results": [{"amount": cents, "model": "gpt-4o"}]} for at, cents in CENTS]}
    ),
    "anthropic's analytics": json.dumps(
        {"data": [{"starting_at": at, "group": {"model": "gpt-4o"}, "cost": {"amount": cents}} for at, cents in CENTS]}
    ),
}
HEADER = "date,model,cost\n"


def read(tmp_path, *texts):
    files = [tmp_path / f"bill-{number}.csv" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_bills(files, [Reading()], None)


@pytest.mark.parametrize("spelling", SAME_BILL)
def test_every_spelling_gives_the_same_bill(tmp_path, spelling):
    [bill] = read(tmp_path, SAME_BILL[spelling])
    assert [(line.day, line.name, line.amount, line.currency or "USD") for line in bill.lines] == [
        (date(2026, 6, 1), "gpt-4o", 1250, "USD"),
        (date(2026, 6, 13), "gpt-4o", Decimal("7.5"), "USD"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + "01/06/2026,gpt-4o,1", "line 2: date is '01/06/2026': it may have the day or the month first"),
        (HEADER + "13/06/2026,m,1\n06/14/2026,m,1", "line 3: date is '06/14/2026': there is no such day"),
        (HEADER + "2026-06,gpt-4o,1", "export the bill by day"),
        (HEADER + '2026-06-01,gpt-4o,"1,250"', "--decimal-comma or --decimal-point"),
        (HEADER + '2026-06-01,m,1.5\n2026-06-01,m,"2,5"', "line 3: cost is '2,5': the file's decimal mark is '.'"),
        (HEADER + "2026-06-01,gpt-4o,1,250.00", "line 2: more cells than the header has"),
        (HEADER + "2026-06-01,gpt-4o,1\n2026-06-02,gp", "line 3: fewer cells"),
        (HEADER + "2026-06-01,gpt-4o,#REF!", "it is no number"),
        (HEADER + "2026-06-01,gpt-4o,1E+9999", "no bill has such a number"),
        (HEADER + "2026-06-01,gpt-4o,1\n,gpt-4o,1", "line 3: date is empty"),
        (HEADER, "has no days"),
        ("", "it is empty"),
        ("date,model,cost,cost\n", "two columns are headed 'cost'"),
        ("date,model,input_tokens\n2026-06-01,gpt-4o,5", "has no amounts"),
        ("start_time,end_time,amount_value\n2026-06-01,2026-07-01,5", "does not lie within one day"),
        ("账期,模型,金额\n2026-06-01,qwen,5", "among 账期, 模型, 金额; name them with --columns"),
        ("账期,模型,金额".encode("gb18030"), "pass --encoding"),
        ('{"error": {"message": "no"}}', "no page of OpenAI's or Anthropic's"),
        ('{"data": [{"start_time": "soon"}]}', "start_time"),
        (json.dumps(OPENAI_PAGES)[:-9], "not whole JSON"),
        (json.dumps(OPENAI_PAGES * 2), "the same page twice"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(UserError) as refusal:
        read(tmp_path, text)
    assert words in str(refusal.value) and "bill-0.csv" in str(refusal.value)


def test_a_day_in_two_files_is_not_counted_twice(tmp_path):
    with pytest.raises(UserError, match="both have costs of 2026-06-01"):
        read(tmp_path, SAME_BILL["plain"], SAME_BILL["german"])


def test_tokens_with_no_amount_get_a_warning(tmp_path):
    [bill] = read(tmp_path, "date,model,cost,tokens\n2026-06-01,a,1,5\n2026-06-01,b,NaN,5")
    assert "no amount on 1 line, from line 3 on" in bill.warnings[0]


def test_a_last_page_that_promises_more_gets_a_warning(tmp_path):
    [bill] = read(tmp_path, json.dumps(OPENAI_PAGES[0]))
    assert "has_more" in bill.warnings[0]


@pytest.mark.parametrize(
    ("model", "item", "label"),
    [
        (None, "gpt-6.3-astra, input_tokens", ("gpt-6.3-astra", "input", None)),
        (None, "batch api | gpt-4o, cached input", ("gpt-4o", "cache_read", "batch")),
        (None, "gpt-image-1 image, output", ("gpt-image-1", "output", None)),
        (None, "gpt-4o-search-preview, input", ("gpt-4o-search-preview", "input", None)),
        (None, "web search tool calls", ("web_search", "web_search", None)),
        (None, "file search storage", ("file search storage", None, None)),
        ("m", "input_no_cache", ("m", "input", None)),
        ("m", "cache_creation.ephemeral_1h_input_tokens", ("m", "cache_write", None)),
        ("m", "输入（缓存未命中）", ("m", "input", None)),
        ("m", "输入（缓存命中）", ("m", "cache_read", None)),
        ("m", "training", ("m", "training", None)),
        ("m", "tokens", ("m", None, None)),
    ],
)
def test_a_lines_words_say_what_it_is_for(model, item, label):
    assert read_label(model, item) == label


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["", "€"]))
def test_an_amount_survives_any_locale(amount, marks, sign):
    cell = f"{amount:,.2f}".translate(str.maketrans(",.", marks)) + sign
    assert Numbers([cell], None).amount(cell) == (amount, "EUR" if sign else None)


@settings(max_examples=150)
@given(st.sampled_from(list(SAME_BILL.values())), st.integers(0, 300), st.text('0199.,-/:E+"{[]e \n\0', max_size=6))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, text, position, damage):
    position %= len(text)
    try:
        [bill] = read(tmp_path, text[:position] + damage + text[position + 1 :])
    except UserError as refusal:
        assert "bill-0.csv" in str(refusal)
    else:
        assert bill.days and all(line.amount.is_finite() for line in bill.charges)
