import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx2
import psutil
import pytest

from tallygate.accounting.errors import UserError
from tallygate.config import load_config
from tallygate.service.serving.editions import refuse_to_serve_strangers
from tests.support import replies, scripted_local
from tests.support.forks import COMMAND, popen
from tests.support.process import HELLO, eventually
from tests.support.traffic import steady_calls

ECHO = "tests.support.evaluators:Echo"
TWO_WORKERS = {"listen": {"port": 0, "workers": 2}}


def priced(amount):
    return {"gpt-4o": {"price": {"per_call": amount}}}


def judged_by(*evaluators, **more):
    return {"sample_rate": 1, "evaluators": list(evaluators), **more}


def connections_to(provider, proxy):
    connections = psutil.Process(proxy.process.pid).net_connections()
    return [each for each in connections if each.raddr and each.raddr.port == provider.port]


def refused(proxy, text):
    """What /healthz says of a file with this text, or of none."""
    file, before = proxy.folder / "config.yaml", proxy.log.count("not reloaded")
    file.unlink(missing_ok=True)
    if text is not None:
        file.write_text(text)
    proxy.process.send_signal(signal.SIGHUP)
    eventually(lambda: proxy.log.count("not reloaded") > before)
    return eventually(lambda: (health := proxy.health())["status"] == "degraded" and health)["config"]


def from_each_worker(proxy, ask):
    workers, answers = psutil.Process(proxy.process.pid).children(), []
    for resting in workers:
        resting.suspend()
        try:
            answers.append(ask())
        finally:
            resting.resume()
    return answers


def cost_of_a_call(proxy):
    body = {"model": "gpt-4o", "messages": HELLO}
    return httpx2.post(f"{proxy.url}/chat/completions", json=body, verify=False).headers["x-tallygate-cost"]


def test_an_open_stream_ends_under_its_old_settings_and_its_connection_is_then_closed(
    launch, provider, second_provider
):
    old = {"base_url": provider.url, "api_key_env": "OLD_KEY", "timeouts": {"keep_alive": 60}}
    proxy = launch({"upstreams": {"main": old}, "models": priced(1)}, {"OLD_KEY": "old", "NEW_KEY": "new"})
    provider.script = replies.stream(replies.chunk("Hello"), 60)
    with proxy.open_stream() as stream:
        proxy.reload(upstreams={"main": {"base_url": second_provider.url, "api_key_env": "NEW_KEY"}}, models=priced(2))
        assert proxy.chat().headers["x-tallygate-cost"] == "2 USD"
        assert second_provider.last.headers["authorization"] == "Bearer new"
        assert connections_to(provider, proxy)
        rest = replies.chunk(finish="stop") + replies.usage_chunk() + replies.DONE
        provider.write_raw(b"%x\r\n%b\r\n0\r\n\r\n" % (len(rest), rest))
        assert stream.read().endswith(replies.DONE)
    assert (proxy.booked(stream).outcome, proxy.booked(stream).cost) == ("ok", "1")
    eventually(lambda: not connections_to(provider, proxy))


@pytest.mark.slow
@pytest.mark.sql
def test_caps_come_and_go_and_count_what_was_spent_before(launch):
    proxy = launch({"models": priced(1)})
    proxy.booked(proxy.chat())
    assert "2.54" not in proxy.http.get("/ui").text
    proxy.reload(caps=[{"amount": 2.5432, "period": "total"}])
    assert [proxy.chat().status_code for _ in range(2)] == [200, 429]
    assert "2.54" in proxy.http.get("/ui").text
    proxy.reload(caps=[])
    assert proxy.chat().status_code == 200
    assert proxy.metric("tallygate_cap_refused_total") == 1


@pytest.mark.slow
def test_a_locked_database_holds_up_only_a_new_kind_of_cap(launch):
    proxy = launch({"database": "tallygate.db", "caps": [{"amount": 100}]})
    with closing(sqlite3.connect(proxy.location, timeout=10)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        proxy.reload(caps=[{"amount": 200}], models=priced(1))
        proxy.configure(proxy.config | {"caps": [{"amount": 100, "per": "user"}], "models": priced(2)})
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: "needs the database" in proxy.health()["config"])
        assert cost_of_a_call(proxy) == "1 USD"
    eventually(lambda: proxy.health()["config"] == "ok")
    assert cost_of_a_call(proxy) == "2 USD"


def test_a_background_response_is_settled_at_the_new_price(launch, provider):
    proxy = launch({"models": priced(1)})
    proxy.reload(models=priced(2))
    provider.script = [replies.whole(replies.response_body("", "queued", None)), replies.whole(replies.response_body())]
    reply = proxy.post("/v1/responses", {"model": "gpt-4o", "input": "Hello", "background": True})
    proxy.http.get("/v1/responses/resp_1")
    eventually(lambda: proxy.booked(reply).cost == "2")


@pytest.mark.no_sql
def test_a_bad_file_changes_nothing_and_is_explained(launch):
    proxy = launch({"models": priced(1)})
    for text, cause in [
        ("caps: [", "line 1"),
        ("modles: {}", "unknown key modles"),
        ("upstreams: {main: {api_key_env: NOT_EXPORTED}}", "NOT_EXPORTED is not set"),
        ("evaluation: {sample_rate: 1, evaluators: ['nowhere:Check']}", "cannot load the evaluator"),
        ("", "is empty"),
        (None, "cannot read the config"),
    ]:
        assert cause in refused(proxy, text) and cause in proxy.log
        assert cost_of_a_call(proxy) == "1 USD"
    to_a_stranger = proxy.http.get("/healthz", headers={"x-forwarded-for": "127.0.0.2"}).json()["config"]
    assert to_a_stranger.startswith("not reloaded") and "config.yaml" not in to_a_stranger
    proxy.reload()
    assert [proxy.health()[name] for name in ("status", "config", "reloads")] == ["ok", "ok", 1]


@pytest.mark.slow
def test_keys_that_need_a_restart_are_named_and_the_rest_is_taken(launch, provider):
    proxy = launch(serve="later").start("serve", "--upstream", provider.url, "--host", "127.0.0.1")
    first = proxy.config
    overridden = {"main": {"base_url": "http://127.0.0.1:1/v1"}}
    proxy.reload(listen={"port": 1, "host": "localhost"}, database="other.db", upstreams=overridden, models=priced(2))
    assert proxy.health()["needs_restart"] == ["listen.port", "database"]
    assert "listen.port, database needs a restart" in proxy.log
    assert cost_of_a_call(proxy) == "2 USD"
    assert proxy.http.get("/ui").status_code == 200 and not (proxy.folder / "other.db").exists()
    proxy.reload(**first)
    assert proxy.health()["needs_restart"] == []


def test_a_reload_cannot_open_a_providers_key_to_strangers(launch, provider):
    project = launch({"listen": {"host": "0.0.0.0"}}, serve=False)
    running = load_config(project.folder / "config.yaml")
    project.configure(project.config | {"upstreams": {"main": {"base_url": provider.url, "api_key_env": "KEY"}}})
    with pytest.raises(UserError, match="anyone who can reach the port"):
        refuse_to_serve_strangers(load_config(project.folder / "config.yaml"), running)


@pytest.mark.no_sql
def test_a_window_that_was_learnt_outlasts_a_reload(launch, provider):
    proxy = launch()
    provider.script = [replies.whole({"data": [{"id": "gpt-4o", "context_length": 100}]})]
    proxy.booked(proxy.http.get("/to/main/v1/models"))
    proxy.reload(models=priced(1))
    assert proxy.chat(messages="word " * 500).status_code == 400


@pytest.mark.no_sql
def test_an_upstream_rests_through_a_reload_until_its_address_is_mended(launch, provider, closed_port):
    dead = {"base_url": f"http://127.0.0.1:{closed_port}/v1", "fallback": [{"upstream": "spare"}], "rest": {"after": 1}}
    spare = {"base_url": provider.url}
    proxy = launch({"upstreams": {"main": dead, "spare": spare}})
    assert proxy.chat().status_code == 200
    proxy.reload(models=priced(1))
    assert proxy.metric("tallygate_upstream_resting") == 1
    proxy.reload(upstreams={"main": dead | spare, "spare": spare})
    assert proxy.metric("tallygate_upstream_resting") == 0


def test_evaluators_come_change_and_go_and_a_verdict_under_way_is_finished(launch, provider):
    def script(seen):
        return replies.chat("yes", delay=0.7) if seen.json["model"] == "the-judge" else replies.chat()

    proxy, provider.script = launch(), script
    proxy.reload(evaluation=judged_by("relevancy", judge="the-judge"))
    first = proxy.chat()
    eventually(lambda: len(provider.requests) == 2)
    proxy.reload(evaluation=judged_by(ECHO))
    assert list(proxy.scores(proxy.chat())) == ["echo"]
    assert proxy.scores(first)["relevancy"].verdict == "pass"
    assert [call.outcome for call in proxy.calls(1, kind="judge")] == ["ok"]
    proxy.reload(evaluation={})
    assert proxy.transcript(proxy.chat()) is None
    proxy.reload(evaluation=judged_by({"name": ECHO, "fail_on": "Hello"}))
    assert proxy.scores(proxy.chat())["echo"].verdict == "fail"
    eventually(lambda: proxy.metric("tallygate_scores_total") == 3)


@pytest.mark.no_sql
def test_a_local_judge_is_kept_while_a_config_names_it_and_then_ended(launch, tmp_path):
    evaluation = judged_by("relevancy", judge={"local": "scripted"})
    proxy = launch({"evaluation": evaluation}, scripted_local.environment(tmp_path))
    assert proxy.scores(proxy.chat())["relevancy"].verdict == "pass"
    [model] = psutil.Process(proxy.process.pid).children()
    proxy.reload(models=priced(1))
    assert proxy.scores(proxy.chat())["relevancy"].verdict == "pass"
    assert psutil.Process(proxy.process.pid).children() == [model]
    proxy.reload(evaluation={})
    eventually(lambda: not model.is_running())


@pytest.mark.slow
def test_the_judges_own_process_and_the_lone_dashboard_reload_too(launch):
    proxy = launch({"evaluation": judged_by(ECHO, concurrency=0)})
    log = proxy.folder / "others.log"
    with log.open("ab") as stderr:
        commands = (["eval", "worker"], ["ui", "--port", "0"])
        others = [popen([*COMMAND, *command], cwd=proxy.folder, stderr=stderr) for command in commands]
    try:
        eventually(lambda: "judging the answers" in log.read_text() and "/ui" in log.read_text())
        proxy.reload(evaluation=judged_by({"name": ECHO, "label": "again"}, concurrency=0), caps=[{"amount": 7654}])
        for other in others:
            other.send_signal(signal.SIGHUP)
        eventually(lambda: log.read_text().count("reloaded the config") == 2)
        assert list(proxy.scores(proxy.chat())) == ["again"]
        [address] = [word for word in log.read_text().split() if word.endswith("/ui")]
        assert "7654" in httpx2.get(address, verify=False, timeout=30).text.replace(",", "")
    finally:
        for other in others:
            other.terminate()
    assert [other.wait(30) for other in others] == [0, 0]


@pytest.mark.parametrize("config", [{}, TWO_WORKERS], ids=["alone", "workers"])
def test_no_call_fails_in_ten_reloads_and_nothing_piles_up(launch, config):
    proxy = launch(config | {"models": priced(1)})
    tasks_at_rest = proxy.health()["tasks"]
    with steady_calls(proxy.url) as sent:
        for price in range(2, 12):
            proxy.reload(models=priced(price))
            enough = len(sent) + 8
            eventually(lambda: len(sent) >= enough)  # noqa: B023
    booked = proxy.calls(len(sent))
    assert sorted(call.id for call in booked) == sorted(reply.headers["x-tallygate-call-id"] for reply in sent)
    assert {call.outcome for call in booked} == {"ok"}
    assert {call.cost for call in booked} >= {str(price) for price in range(2, 12)}
    eventually(lambda: proxy.health()["tasks"] <= tasks_at_rest)


@pytest.mark.no_sql
def test_a_worker_that_is_replaced_has_the_last_good_config_and_no_counter_goes_down(launch):
    def counters():
        lines = httpx2.get(f"{proxy.origin}/metrics", verify=False).text.splitlines()
        return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))

    def both_serve():
        locks = {int(path.name.partition("-")[0]) for path in proxy.folder.glob("*.journal/*.lock")}
        workers = {worker.pid for worker in psutil.Process(proxy.process.pid).children()}
        return len(workers & locks - killed) == 2

    proxy, killed = launch(TWO_WORKERS | {"models": priced(1)}), set()
    proxy.reload(models=priced(0.1))
    assert "line 1" in refused(proxy, "caps: [")
    assert from_each_worker(proxy, lambda: cost_of_a_call(proxy)) == ["0.1 USD"] * 2
    before = counters()

    victim = psutil.Process(proxy.process.pid).children()[0]
    killed.add(victim.pid)
    victim.kill()
    eventually(lambda: "starting another" in proxy.log)
    assert counters() == before
    eventually(both_serve)
    assert from_each_worker(proxy, lambda: cost_of_a_call(proxy)) == ["0.1 USD"] * 2
    assert all("line 1" in health["config"] for health in from_each_worker(proxy, proxy.health))
    assert proxy.metric("gen_ai_client_operation_duration_seconds_count") == 4
    after = counters()
    assert [name for name, value in before.items() if float(after[name]) < float(value)] == []


@pytest.mark.slow
def test_a_config_too_large_for_one_write_reaches_every_worker(launch):
    proxy, many = launch(TWO_WORKERS), {f"model-{number}": {"context_window": 8000} for number in range(5000)}
    for price in (1, 2):
        proxy.reload(models=priced(price) | many)
        assert from_each_worker(proxy, lambda: cost_of_a_call(proxy)) == [f"{price} USD"] * 2


@pytest.mark.slow
def test_workers_count_on_and_are_replaced_after_the_temporary_folder_is_emptied(launch):
    def counted():
        lines = httpx2.get(f"{proxy.origin}/metrics", verify=False).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if "operation_duration_seconds_count" in line)

    proxy = launch(TWO_WORKERS)
    from_each_worker(proxy, lambda: cost_of_a_call(proxy))
    victim = psutil.Process(proxy.process.pid).children()[0]
    [folder] = {Path(each.laddr).parent for each in victim.net_connections("unix") if "tallygate-" in each.laddr}
    shutil.rmtree(folder)
    assert counted() == 2
    eventually(lambda: len(list(folder.glob("*.json"))) == 2)
    victim.kill()
    eventually(lambda: "starting another" in proxy.log)
    eventually(lambda: len(psutil.Process(proxy.process.pid).children()) == 2)
    assert from_each_worker(proxy, counted) == [2, 2] and "Traceback" not in proxy.log
