import csv
from urllib.parse import quote

import pytest

from tests.tallygate.dashboard import serving
from tests.tallygate.dashboard.ledgers import HOSTILE

pytestmark = pytest.mark.no_sql  # test_pages.py has the pages' queries
BANNER = "The provider & its <verdicts> are scripted."


@pytest.fixture(scope="module")
def browser_page(full):
    with serving.chromium() as browser, serving.served(full.config, BANNER) as origin:
        yield browser.new_page(base_url=origin, viewport={"width": 375, "height": 700})


@pytest.fixture
def page(browser_page):
    """Fails the test on any console message, script error, dialog or breach of the policy."""
    complaints, events = [], ("console", "pageerror", "dialog")

    def complain(what):
        complaints.append(what)

    for event in events:
        browser_page.on(event, complain)
    yield browser_page
    for event in events:
        browser_page.remove_listener(event, complain)
    assert complaints == []


@pytest.mark.parametrize(
    "url",
    [
        "/ui?stack=tag:team&by=user",
        f"/ui?where=model={quote(HOSTILE)}",
        "/ui/quality?evaluator=rubric",
        "/ui/calls",
        "/ui/calls/CALL",
        "/ui/review?evaluator=rubric",
        "/ui/savings",
        "/ui/runs",
        "/ui/runs/run-c",
        "/ui/runs/compare?baseline=run-a&candidate=run-c",
    ],
)
def test_hostile_text_stays_text_and_the_page_fits_a_phone(page, full, url):
    assert page.goto(url.replace("CALL", full.hostile.id)).status == 200
    assert HOSTILE[:30] in page.text_content("main")
    assert page.locator("main img, main script, [style]").count() == 0
    assert page.inner_text(".banner") == BANNER
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.slow
def test_the_overview_refreshes_itself_unless_a_filter_is_being_typed(page):
    with page.context.browser.new_page() as left_open:
        left_open.clock.install()
        page.goto("/ui")
        left_open.goto(page.url)
        with left_open.expect_navigation():
            left_open.clock.run_for(61_000)
        left_open.click("summary")
        left_open.fill("input[list]", "model=")
        left_open.clock.run_for(61_000)
        left_open.wait_for_timeout(300)
        assert left_open.input_value("input[list]") == "model="


@pytest.mark.slow
def test_filters_live_in_the_url_and_follow_from_page_to_page(page):
    page.goto("/ui?period=90d")
    page.click("summary")
    page.fill("input[list]", "tag:team=客服")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    with page.expect_navigation():
        page.select_option("select[name=by]", "user")
    assert "user-" in page.inner_text("#spenders")
    with page.expect_navigation():
        page.click("nav >> text=Calls")
    assert page.url.endswith(f"/ui/calls?period=90d&where=tag:team{quote('=客服')}")
    assert {text.split()[-1] for text in page.locator("#calls td:nth-child(3)").all_text_contents()} == {"team=客服"}


def test_a_table_downloads_as_csv_with_formulas_defused(page):
    page.goto("/ui?by=tag:team")
    with page.expect_download() as download:
        page.get_by_label("Biggest spenders as CSV").click()
    assert download.value.suggested_filename == "tallygate-spenders.csv"
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        assert {row["tag:team"] for row in csv.DictReader(file)} == {"search", "support", "客服", f"'{HOSTILE}"}


def test_the_dark_scheme_is_followed(page):
    page.goto("/ui/runs")
    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
