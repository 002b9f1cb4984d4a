"""A team lead follows every link of the real dashboard, and finds no trace of another team."""

import re
from collections import deque
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit

import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.call import Usage
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.alerts.alert import Alert
from tallygate.alerts.store import AlertStore
from tallygate.config import Config
from tallygate.evaluators.scores.score_store import ScoreStore
from tallygate.proxy.access.key_store import KeyStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers

pytestmark = [pytest.mark.slow, pytest.mark.sql]
# Every name and text of the other team has this word, and only its calls cost euros.
THEIRS = "zebra"
TRACE = re.compile(rf"{THEIRS}|EUR|€", re.IGNORECASE)
CONFIG = {
    "caps": [
        # A lead does see the team's own account under a cap for every team, so that one is not in euros.
        {"amount": 1, "currency": "USD", "period": "total", "per": "tag:team"},
        {"amount": 1, "currency": "EUR", "period": "total", "per": "tag:team", "only": THEIRS},
        {"amount": 1, "currency": "EUR", "period": "total", "per": "user"},
        {"amount": 1, "currency": "EUR", "period": "total", "per": "key"},
    ],
    "alerts": {"rules": [{"kind": "unpriced"}]},
}
PAGES = ("/ui", "/ui/savings", "/ui/quality", "/ui/tasks", "/ui/calls", "/ui/review", "/ui/runs")
PAGES += ("/ui/caps", "/ui/alerts", "/ui/review/labels", "/ui/quality/answers")
_MOST_URLS = 1500


def add_team(database, team, currency):
    """Plain calls, a task, a failure, and one call of a task and a request that both teams share."""
    now = datetime.now(UTC)
    who = {name: f"{team}-{name}" for name in ("user", "key", "session", "model", "upstream")}
    who |= {"tags": {"team": team, f"{team}-tag": "x"}, "tool_names": (f"{team}-tool",), "tool_calls": 1}
    who |= {"ttft_ms": 100.0, "duration_ms": 400.0, "sample_probability": 1.0}
    failure = {
        "outcome": "upstream_error",
        "status": 503,
        "error_code": f"{team}-code",
        "error_message": f"{team} broke",
    }
    shared = {"task": "shared-task", "request_id": "shared-request", "attempt": 2 if team == THEIRS else 1}
    kinds = [{}, {"finish_reason": "length"}, {"task": f"{team}-task"}, {"task": f"{team}-task"}, shared, failure]
    calls = [call_at(now - timedelta(minutes=9 - age), Usage(2000, 50), **who | kind) for age, kind in enumerate(kinds)]
    for call in calls:
        call.cost, call.currency = "0.5", currency
    calls[0].currency = "USD"  # so that both teams have an account under the cap that they share
    documents = (Document(id=f"{team}.md", text=f"The {team} handbook."),)
    book(
        database, calls, Transcript([Message("user", f"A {team} question?")], f"A {team} answer.", documents=documents)
    )
    ScoreStore(database).add(
        [
            ledgers.score(call.id, call.started_at, evaluator, bool(place % 2), f"{team} reason", f"A {team} answer.")
            for place, call in enumerate(calls[:5])
            for evaluator in ("fact_check", f"{team}-rubric")
        ]
    )
    return calls


def add_alert(database):
    now, store = datetime.now(UTC), AlertStore(database)
    link = f"/ui?where=tag:team={THEIRS}"
    store.take_turn(["spike"], now, every=3600)
    alert = Alert("1", "spike", "", "spend_spike", f"{THEIRS} spends more", 3.0, link, timestamps.now())
    assert store.record_look("spike", now, [alert], [])


def label(server, key, call, evaluator="fact_check"):
    form = {"call_id": call.id, "evaluator": evaluator, "label": "fail"}
    return server.http.post("/ui/review", data=form, auth=("", key))


@pytest.fixture(scope="module")
def teams(launch_shared):
    server = launch_shared(CONFIG, serve="later")
    database = server.database
    cap_store.register(database, Config.model_validate(CONFIG).caps)
    ours, theirs = add_team(database, "search", "USD"), add_team(database, THEIRS, "EUR")
    ledgers.add_run(database, "first", f"{THEIRS}-model", {0}, cases=2, text=THEIRS)
    ledgers.add_run(database, "second", f"{THEIRS}-model", {1}, cases=2, text=THEIRS)
    add_alert(database)
    lead = KeyStore(database).create("mei", [], {}, False, None, {"team": "search"})
    their_lead = KeyStore(database).create(f"{THEIRS}-lead", [], {}, False, None, {"team": THEIRS})
    server.start("ui", "--port", "0")
    assert label(server, lead, ours[0]).status_code == label(server, their_lead, theirs[0]).status_code == 303
    assert label(server, their_lead, theirs[1], f"{THEIRS}-rubric").status_code == 303
    return SimpleNamespace(server=server, lead=lead, ours=ours, theirs=theirs)


class Links(HTMLParser):
    """Where a page's links lead, and each choice in its menus."""

    def __init__(self, url, text):
        super().__init__()
        self.found, self._url, self._menu = [], url, None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "a" and attributes.get("href"):
            self.found.append(urljoin(self._url, attributes["href"]).partition("#")[0])
        elif tag == "select":
            self._menu = attributes.get("name")
        elif tag == "option" and self._menu and attributes.get("value"):
            self.found.append(f"{urlsplit(self._url).path}?{urlencode({self._menu: attributes['value']})}")

    def handle_endtag(self, tag):
        if tag == "select":
            self._menu = None


def choices(url):
    """What a URL asks of its page. Links combine these without end, so one is followed only if it has a new one."""
    parts = urlsplit(url)
    pairs = [(name, "" if name in ("since", "until") else value) for name, value in parse_qsl(parts.query)]
    return {(parts.path, pair) for pair in [None, *pairs]}


def crawl(teams, starts):
    """Gives each URL with its reply."""
    waiting, seen, replies = deque(starts), set(), {}
    while waiting:
        url = waiting.popleft()
        if not url.startswith("/ui") or choices(url) <= seen:
            continue
        seen |= choices(url)
        reply = replies[url] = teams.server.http.get(url, auth=("", teams.lead))
        assert len(replies) < _MOST_URLS
        if reply.is_redirect:
            waiting.append(reply.headers["location"])
        elif "html" in reply.headers.get("content-type", ""):
            waiting += Links(url, reply.text).found
    return replies


def traces(teams, text):
    found = [text[max(0, each.start() - 40) : each.end() + 30] for each in TRACE.finditer(text)]
    return found + [call.id for call in teams.theirs if call.id in text]


def test_no_page_link_or_file_has_a_trace_of_the_other_team(teams):
    replies = crawl(teams, [*PAGES, "/ui?csv=caps", "/ui/tasks/steps?id=shared-task"])
    assert [url for url, reply in replies.items() if reply.status_code >= 500] == []

    # The crawl did get about.
    assert {f"/ui/calls/{call.id}" for call in teams.ours} <= {urlsplit(url).path for url in replies}
    assert sum("csv" in reply.headers.get("content-type", "") for reply in replies.values()) >= 8
    assert all("search-model" in replies[page].text for page in ("/ui", "/ui/calls"))

    leaks = {}
    for url, reply in replies.items():
        if found := traces(teams, reply.text):
            leaks.setdefault((urlsplit(url).path, reply.headers["content-type"]), f"{url}: {found[:3]}")
    assert not leaks, "\n".join(leaks.values())


def test_without_the_limit_the_same_pages_do_have_traces(teams):
    for url in ("/ui", "/ui?csv=caps", "/ui/quality", "/ui/tasks", "/ui/calls", "/ui/runs"):
        assert traces(teams, teams.server.http.get(url).text), url


def test_a_link_from_the_other_team_shows_nothing_of_it(teams):
    call = teams.theirs[2]
    filters = (f"tag:team={THEIRS}", f"user={call.user}", f"task={call.task}", "tag:team=")
    urls = [f"{page}?{urlencode({'where': where})}" for page in PAGES for where in filters]
    urls += [f"/ui/calls/{call.id}", f"/ui/calls/{call.id}?csv=cost", f"/ui/tasks/steps?id={call.task}"]
    urls += [f"/ui/review?again={call.id}:fact_check", f"/ui/quality?evaluator={THEIRS}-rubric"]
    urls += ["/ui/runs/first", "/ui/runs?csv=runs", "/ui/runs/compare?baseline=first&candidate=second"]
    urls += [f"/ui?by=tag:{THEIRS}-tag", f"/ui/tasks?by=tag:{THEIRS}-tag&csv=per-task"]
    leaks = []
    for url in urls:
        text = teams.server.http.get(url, auth=("", teams.lead)).text
        # A page may repeat what its URL says.
        for asked in re.findall(rf"{THEIRS}-\w+|{call.id}", unquote_plus(url)):
            text = text.replace(asked, "")
        if f"team%3D{THEIRS}" in url:
            text = re.sub(rf"{THEIRS}(?![-. ]\w)", "", text)
        if found := traces(teams, text):
            leaks.append(f"{url}: {found[:2]}")
    assert not leaks, "\n".join(leaks)


def test_a_search_tells_a_lead_nothing_of_a_shared_caps_amounts(launch):
    server = launch(serve="later")
    words = "This call would pass Tallygate's cap of 9 USD a day: 8.75 USD is spent."
    refused = {"outcome": "rejected", "error_code": "insufficient_quota", "error_message": words}
    call = call_at(datetime.now(UTC), tags={"team": "search"}, **refused)
    book(server.database, [call])
    lead = KeyStore(server.database).create("mei", [], {}, False, None, {"team": "search"})
    admin = KeyStore(server.database).create("root", [], {}, True, None)
    server.start("ui", "--port", "0")

    def finds(key, error):
        return call.id in server.http.get("/ui/calls", params={"error": error, "tz": "UTC"}, auth=("", key)).text

    assert finds(lead, "cap of 9 USD a day:") and finds(lead, "quota") and finds(admin, ": 8.7")
    assert not finds(lead, ": 8.7") and not finds(lead, "cap of 9 USD a day: 8")


def test_the_other_teams_answers_cannot_be_labelled(teams):
    call = teams.theirs[3]
    assert label(teams.server, teams.lead, call).status_code == 404
    assert teams.server.database.query("SELECT 1 FROM labels WHERE call_id = ?", [call.id]) == []
