"""`tallygate reconcile` on files: its output, exit status, zones, upstreams and currencies."""

import csv
import io

import pytest

from tallygate.accounting.call import Usage
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support.books import book, call_at

CHINESE = (
    "账单明细\n账单日期,模型名称,输入(千Token),输出(千Token),应付金额（元）\n2026/6/2,通义千问-Plus,1000,500.5,1.801\n"
)
COLUMNS = {"day": "账单日期", "model": "模型名称", "amount": "应付金额(元)"}
COUNTS = {"input_tokens": "输入(千Token)", "output_tokens": "输出(千Token)"}


def saved(project, text, name="bill.csv", encoding="utf-8"):
    (project.folder / name).write_text(text, encoding)
    return name


def figures(result):
    return [(row["day"], row["model"], row["billed"], row["booked"], row["currency"]) for row in result["rows"]]


def test_the_exit_status_follows_the_tolerance_of_each_row(june):
    bill = saved(june, "date,model,cost\n2026-06-01,gpt-4o,1250\n2026-06-13,gpt-4o,7.65\n")
    result = june.json("reconcile", bill, status=1)
    assert [(row["difference"], row["within_tolerance"]) for row in result["rows"]] == [("0", True), ("0.15", False)]
    for allowing in (("--tolerance", "2%"), ("--tolerance", "0.02"), ("--until", "2026-06-13")):
        assert june.json("reconcile", bill, *allowing)["within_tolerance"]


def test_the_table_shows_totals_and_evidence_and_last_shows_it_again(june):
    bill = saved(june, "date,model,cost\n2026-06-01,gpt-4o,1250\n2026-06-01,=seats\x1b[2J,-40\n")
    done = june.run("reconcile", bill, status=1)
    assert "total 1,210.00 1,250.00 -40.00 USD" in " ".join(done.stdout.split())
    assert "a credit or a refund" in done.stderr and "\x1b" not in done.stdout + done.stderr
    again = june.run("reconcile", "--last", status=1)
    assert (again.stdout, again.stderr) == (done.stdout, done.stderr)
    row = next(csv.DictReader(io.StringIO(june.run("reconcile", bill, "--format", "csv", status=1).stdout)))
    assert (row["model"][:7], row["billed"], row["difference"]) == ("'=seats", "-40", "-40")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "Give a bill's FILE"),
        (("missing.csv",), "missing.csv: cannot read it"),
        (("bill.xlsx",), "save it as CSV"),
        (("bill.csv", "--tolerance", "5"), "such as 1%"),
        (("bill.csv", "--since", "2026-07-01"), "runs from 2026-06-01 to 2026-06-01"),
        (("bill.csv", "--where", "upstream=mian"), "no upstream 'mian'"),
        (("bill.csv", "--columns", "price=cost"), "FIELD is one of day"),
    ],
)
def test_a_mistake_gets_one_line(june, args, words):
    saved(june, "date,model,cost\n2026-06-01,gpt-4o,1250\n")
    assert words in june.mistake("reconcile", *args)


@pytest.fixture(scope="module")
def several(launch_shared, module_provider):
    reading = {
        "columns": COLUMNS | COUNTS,
        "timezone": "Asia/Shanghai",
        "tokens_per": 1000,
        "models": {"通义千问-Plus": "qwen-plus"},
    }
    url = {"base_url": module_provider.url}
    config = {
        "upstreams": {
            "main": url | {"provider": "openai"},
            "azure": url | {"provider": "azure"},
            "qwen": url | {"currency": "CNY", "bill": reading},
        },
        "models": {"qwen-plus": {"price": {"input": 0.8, "output": 2}}},
    }
    project = launch_shared(config, serve=False)
    qwen = {"upstream": "qwen", "provider": None, "model": "qwen-plus"}
    calls = [
        call_at("2026-06-01T16:00Z", Usage(1_000_000, 500_500), pricer=Prices.of(Config(**config)).pricer, **qwen),
        call_at("2026-06-01T16:00Z"),
        call_at("2026-06-01T16:00Z", Usage(2000, 1000), upstream="azure", provider="azure"),
    ]
    book(project.database, calls)
    return project


def test_columns_that_the_config_names_once_read_a_bill_in_yuan(several):
    result = several.json("reconcile", saved(several, CHINESE, encoding="gb18030"), "--encoding", "gb18030")
    assert figures(result) == [("2026-06-02", "qwen-plus", "1.801", "1.801", "CNY")]
    assert result["rows"][0]["billed_tokens"] == 1_500_500


def test_flags_name_the_columns_and_the_zone_too(several):
    bill = saved(several, "Tag;Modell;Preis, netto\n02/06/2026;qwen-plus;1,801\n")
    flags = ("--columns", "day=Tag,model=Modell,amount=Preis, netto", "--day-first", "--decimal-comma", "--tz", "+8")
    assert figures(several.json("reconcile", bill, *flags)) == [("2026-06-02", "qwen-plus", "1.801", "1.801", "CNY")]


def test_an_offset_in_the_file_gives_its_days_their_zone(several):
    bill = saved(several, "date,model,cost\n2026-06-02T00:00:00+08:00,qwen-plus,1.801\n")
    assert figures(several.json("reconcile", bill)) == [("2026-06-02", "qwen-plus", "1.801", "1.801", "CNY")]


def test_each_bill_meets_only_its_own_upstreams_calls_in_its_own_days_and_currency(several):
    openai = saved(several, 'start_time,amount_value,line_item\n1780272000,0.0075,"gpt-4o, input"\n', "openai.csv")
    result = several.json("reconcile", openai, saved(several, CHINESE), "--tz", "Asia/Shanghai")
    assert figures(result) == [
        ("2026-06-01", "gpt-4o", "0.0075", "0.0075", "USD"),
        ("2026-06-02", "qwen-plus", "1.801", "1.801", "CNY"),
    ]
    assert "The days are UTC's" in result["bills"][0]["warnings"][0]
    assert {("main",), ("qwen",)} <= {tuple(bill["upstreams"]) for bill in several.json("reconcile", "--last")["bills"]}


def test_a_bill_that_two_providers_could_have_sent_is_not_guessed_at(several):
    bill = saved(several, "date,model,cost\n2026-06-01,gpt-4o,0.015\n")
    assert "may be the bill of azure or main" in several.mistake("reconcile", bill)
    assert several.json("reconcile", bill, "--where", "upstream=azure")["rows"][0]["difference"] == "0"
