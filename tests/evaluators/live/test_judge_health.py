import pytest

from tests.evaluators.live.test_sampling import VERDICT, judging_with
from tests.support import replies
from tests.support.process import FAST_CLOCK, eventually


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
