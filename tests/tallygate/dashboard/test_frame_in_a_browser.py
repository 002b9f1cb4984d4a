import pytest

from tests.tallygate.dashboard import serving

pytestmark = [pytest.mark.no_sql, pytest.mark.slow]


@pytest.fixture(scope="module")
def new_page(full):
    with serving.chromium() as browser, serving.served(full.config) as origin:
        yield lambda **options: browser.new_page(base_url=origin, viewport={"width": 375, "height": 700}, **options)


def submit(page, field, text):
    page.fill(field, text)
    with page.expect_navigation():
        page.press(field, "Enter")


def test_a_typo_is_mended_in_place_and_the_zone_is_remembered_without_scripts(new_page):
    with new_page(java_script_enabled=False) as page:
        page.goto("/ui/calls?period=90d&only=errors")
        page.click(".filters summary")
        page.fill("[name=tz]:visible", "Asia/Shanghai")
        submit(page, "input[list]", "modl=gpt-4o")
        assert "did you mean model?" in page.inner_text("[role=alert]")
        submit(page, "[aria-invalid]", "model=gpt-4o")
        assert page.url.endswith("?where=model%3Dgpt-4o&period=90d&only=errors&tz=Asia%2FShanghai")
        page.goto("/ui/tasks?tz=+05:30")
        assert "UTC+05:30" in page.inner_text(".filters")
        page.goto("/ui")
        assert page.url.endswith("/ui?tz=Asia%2FShanghai")
        assert page.locator("#spenders").locator("xpath=../following-sibling::ul/li").first.is_visible()


def test_arrow_keys_move_through_a_menu_and_enter_submits_it(new_page):
    with new_page() as page:
        page.goto("/ui")
        page.evaluate("window.submits = 0; addEventListener('submit', () => window.submits++)")
        menu = page.locator("select[name=by]")
        third = menu.locator("option").nth(2).get_attribute("value")
        menu.press("ArrowDown")
        menu.press("ArrowDown")
        assert page.evaluate("window.submits") == 0 and page.locator("form:has(select[name=by]) button").is_visible()
        with page.expect_navigation():
            menu.press("Enter")
        assert f"by={third}" in page.url


@pytest.mark.parametrize(
    "fail", [lambda route: route.abort("connectionrefused"), lambda route: route.fulfill(status=502)]
)
def test_a_page_outlasts_its_server_says_that_it_is_stale_and_recovers(new_page, fail):
    with new_page() as page:
        page.clock.install()
        page.goto("/ui/calls")
        page.route("**/*", fail)
        page.clock.run_for(61_000)
        assert "1 min old" in page.inner_text("#stale") and page.is_visible("#calls")
        page.unroute("**/*")
        with page.expect_navigation():
            page.clock.run_for(11_000)
        assert page.locator("#stale").count() == 0
