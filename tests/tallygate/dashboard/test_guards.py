import subprocess
import sys

import httpx2
import pytest

from tallygate.evaluators.scores.score_search import ScoreSearch
from tests.tallygate.dashboard import serving

pytestmark = pytest.mark.no_sql  # test_pages.py stores labels too


@pytest.fixture(scope="module")
def http(full):
    with serving.served(full.config) as origin, httpx2.Client(base_url=origin, trust_env=False, timeout=30) as client:
        yield client


def form(full, label):
    return {"call_id": full.hostile.id, "evaluator": "rubric", "label": label}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_label_from_another_site_is_refused(http, full, headers):
    assert http.post("/ui/review", data=form(full, "pass"), headers=headers).status_code == 403
    assert "pass" not in ScoreSearch(full.database).labels_of(full.hostile.id).values()


def test_a_label_from_the_dashboard_is_stored(http, full):
    headers = {"Origin": str(http.base_url).rstrip("/"), "Sec-Fetch-Site": "same-origin"}
    reply = http.post("/ui/review?period=7d", data=form(full, "fail"), headers=headers)
    assert (reply.status_code, reply.headers["location"].partition("&last=")[0]) == (303, "/ui/review?period=7d")
    assert ScoreSearch(full.database).labels_of(full.hostile.id) == {"rubric": "fail"}


def test_a_large_form_is_refused_with_or_without_a_length(http):
    for content in (b"x" * 5000, iter([b"x" * 3000] * 2)):
        assert http.post("/ui/review", content=content).status_code == 413


def test_only_the_review_page_takes_a_post(http):
    reply = http.post("/ui/calls")
    assert (reply.status_code, reply.headers["allow"]) == (405, "GET, HEAD")


@pytest.mark.parametrize("path", ["/ui/", "/ui/nothing", "/ui?csv=spend", "/ui/static/icon.svg"])
def test_every_reply_has_the_strict_policy(http, path):
    headers = http.get(path).headers
    assert headers["content-security-policy"].startswith("default-src 'none';")
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


def test_importing_the_dashboard_loads_no_templates_or_pages():
    code = "import sys, tallygate.dashboard; print({'jinja2', 'tallygate.dashboard.site'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
