import pytest

from tallygate.config import load_config
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.site import Site
from tests.evaluators.live.test_sampling import VERDICT, judging_with
from tests.support import replies
from tests.support.process import FAST_CLOCK, eventually
from tests.tallygate.dashboard.test_pages import words


@pytest.mark.slow
def test_quality_names_a_judge_that_hangs_then_fails_until_it_is_back(launch, provider, second_provider):
    proxy = launch(judging_with(provider, second_provider), FAST_CLOCK)
    second_provider.script = replies.chat(VERDICT, delay=60)

    def quality():
        return proxy.http.get("/ui/quality").text

    proxy.chat()
    eventually(lambda: "(relevancy) is not answering" in quality())

    second_provider.script = replies.error(503, "The model is overloaded")
    reply = proxy.chat()
    eventually(lambda: "503: The model is overloaded" in quality())
    assert "(relevancy) is failing" in quality()

    second_provider.script = replies.chat(VERDICT)
    assert proxy.scores(reply)["relevancy"].verdict == "pass"
    assert "notice trouble" not in quality()
    eventually(lambda: not proxy.database.query("SELECT 1 FROM _job_setbacks WHERE error IS NOT NULL"))


@pytest.mark.slow
def test_a_full_cap_is_named_and_asked_once_and_holds_up_no_other_team(launch, provider, second_provider):
    config = judging_with(provider, second_provider, concurrency=1)
    config["upstreams"]["main"]["provider"] = "local"
    caps = [{"amount": 0, "per": "tag:team", "only": "客服", "period": "total"}]
    proxy = launch(config | {"caps": caps, "cap_check": {"wait": 20}})
    second_provider.script = replies.chat(VERDICT)

    def score_of(team):
        return proxy.scores(proxy.chat(tallygate={"tags": {"team": team}}))["relevancy"]

    assert [score_of("客服").reason for _ in range(3)] == ["skipped_spend_cap"] * 3
    assert score_of("search").verdict == "pass"
    assert sorted(call.outcome for call in proxy.calls(6) if call.kind == "judge") == ["ok", "rejected"]

    site = Site(load_config(proxy.folder / "config.yaml"), None)
    for tags, is_told in (({}, True), ({"team": "客服"}, True), ({"team": "search"}, False)):
        page = words(site.answer(Ask("/ui/quality", "", viewer=Viewer(tags=tags))).body.decode())
        assert ("3 answers under the cap of 0 USD in total per tag:team for '客服'" in page) == is_told
        assert "failing" not in page and "held up" not in page and "is spent" not in page


@pytest.mark.slow
def test_a_providers_own_lack_of_quota_is_not_taken_for_a_cap(launch, provider, second_provider):
    proxy = launch(judging_with(provider, second_provider))
    second_provider.script = replies.whole({"error": {"code": "insufficient_quota", "message": "Pay up"}}, 429)
    proxy.chat()
    eventually(lambda: "429: Pay up" in proxy.http.get("/ui/quality").text)
