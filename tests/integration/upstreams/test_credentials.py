import base64
import itertools
import time

from audit.models import Alert
from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse


def setup_oauth_source(scenario, *, expires_in=3600, **settings):
    numbers = itertools.count(1)
    scenario.service.set_responses(
        "/token", lambda _: MockResponse({"access_token": f"access-token-{next(numbers)}", "expires_in": expires_in})
    )
    auth = {
        "type": "oauth2",
        "token_url": f"{scenario.service.url}/token",
        "client_id": "a b",
        "client_secret": "s:cret/1",
        **settings,
    }
    # Each process caches its own tokens, so all calls run on one worker.
    return scenario.setup_agent(make_read_tool(run_on="worker"), make_write_tool(), source={"auth": auth})


def get_bearer_tokens(scenario, path="/orders"):
    return [
        request.headers["authorization"].removeprefix("Bearer access-token-")
        for request in scenario.service.get_requests(path)
    ]


def test_source_credentials_are_sent_without_agent_key(scenario, execution_mode):
    source = {
        "headers": {"Authorization": "Bearer ${TOKEN}", "X-Customer": "{subject.id}"},
        "query": {"api_key": "k&y"},
    }
    bot = scenario.setup_agent(make_read_tool(**execution_mode), source=source, environment={"TOKEN": "upstream-token"})
    bot.call("get_order", {"order_id": "1"})
    [request] = scenario.service.requests
    assert (request.headers["authorization"], request.headers["x-customer"]) == ("Bearer upstream-token", "u1")
    assert request.query == {"order_id": ["1"], "api_key": ["k&y"]}
    assert bot.token not in repr(request)


def test_subject_template_requires_subject(scenario):
    reply = scenario.setup_agent(make_read_tool(), source={"headers": {"X-Customer": "{subject.id}"}}).call(
        "get_order", subject=None
    )
    assert (get_outcome(reply), "Toolhub-Subject" in reply["content"], scenario.service.requests) == (
        "forbidden",
        True,
        [],
    )


def test_basic_credentials_are_sent_and_scrubbed(scenario):
    scenario.service.set_responses("/orders", lambda request: MockResponse({"echo": request.headers["authorization"]}))
    bot = scenario.setup_agent(
        make_read_tool(), source={"auth": {"type": "basic", "username": "shop", "password": "pässword{1}"}}
    )
    assert bot.call("get_order")["data"] == {"echo": "Basic [secret]"}
    assert base64.b64decode(scenario.service.requests[0].headers["authorization"][6:]).decode() == "shop:pässword{1}"


def test_oauth_token_is_fetched_once(scenario):
    bot = setup_oauth_source(scenario, scope="orders:read")
    run_concurrently(lambda _: bot.call("get_order"), 10)
    [request] = scenario.service.get_requests("/token")
    assert request.body == b"grant_type=client_credentials&scope=orders%3Aread"
    assert base64.b64decode(request.headers["authorization"][6:]) == b"a+b:s%3Acret%2F1"
    assert get_bearer_tokens(scenario) == ["1"] * 10


def test_oauth_token_is_renewed_before_expiry(scenario):
    bot = setup_oauth_source(scenario, expires_in=1, client_authentication="body")
    bot.call("get_order")
    time.sleep(0.8)
    bot.call("get_order")
    assert get_bearer_tokens(scenario) == ["1", "2"]
    assert b"client_secret=s%3Acret%2F1" in scenario.service.get_requests("/token")[0].body


def test_revoked_token_is_replaced_and_request_is_resent(scenario):
    bot = setup_oauth_source(scenario)
    scenario.service.set_responses("/orders", MockResponse(status=401), MockResponse({"ok": True}))
    scenario.service.set_responses("/refunds", MockResponse(status=401), MockResponse({"ok": True}))
    assert [get_outcome(bot.call(name)) for name in ("get_order", "refund")] == ["success"] * 2
    assert (get_bearer_tokens(scenario), get_bearer_tokens(scenario, "/refunds")) == (["1", "2"], ["2", "3"])
    assert len({request.headers["idempotency-key"] for request in scenario.service.get_requests("/refunds")}) == 1


def test_token_failure_leaves_write_unsent(scenario):
    bot = setup_oauth_source(scenario)
    scenario.service.set_responses("/token", MockResponse({"error": "invalid_client"}, 401))
    assert (get_outcome(bot.call("refund")), scenario.service.get_requests("/refunds")) == ("upstream_error", [])
    assert wait_until(Alert.objects.first).target == "shop"


def test_status_401_raises_one_alert_without_retry(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"error": "expired"}, 401))
    bot = scenario.setup_agent(make_read_tool(**execution_mode))
    replies = [bot.call("get_order") for _ in range(3)]
    assert {(get_outcome(reply), reply["attempts"]) for reply in replies} == {("upstream_error", 1)}
    [alert] = wait_until(lambda: scenario.get_user_client("anna").get("/alerts?open=true").json()["results"])
    assert (alert["kind"], alert["target"]) == ("credentials", "shop")
    assert (
        scenario.get_user_client("anna").post(f"/alerts/{alert['id']}/acknowledge").json()["acknowledged_by"] == "anna"
    )
