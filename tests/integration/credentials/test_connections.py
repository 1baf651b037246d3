import threading

import httpx
import pytest
from yarl import URL

from benchmarks.harness import wait_until
from tests.support.authorization_server import AuthorizationServer, list_connected_sources, store_connection
from tests.support.scenario import (
    CONSOLE_ACTOR,
    get_outcome,
    make_read_tool,
    make_write_tool,
    run_concurrently,
)
from tests.support.service import MockResponse, MockService
from tests.support.tokens import SigningKey
from toolhub.calls.erasure import erase_subject
from toolhub.common.errors import ToolhubError
from toolhub.credentials.models import Credential, PendingConnection
from toolhub.credentials.store import decrypt_tokens
from toolhub.execution.models import OpenCall
from toolhub.execution.tasks import remove_subject_tokens
from toolhub_client import Toolhub

APPROVAL = {"name": "refunds", "tools": ["refund"], "stages": [{"by": "reviewers"}]}
RETURN_URL = "https://host.example/connected?tab=1"


@pytest.fixture
def server(service):
    return AuthorizationServer(service)


@pytest.fixture
def setup_agent(scenario, server):
    def setup_agent(*tools, auth=None, agent=None, **options):
        return scenario.setup_agent(
            *(tools or (make_read_tool(), make_write_tool())),
            source={"auth": auth or server.auth},
            agent={"connect_return_url": RETURN_URL, **(agent or {})},
            **options,
        )

    return setup_agent


def follow_redirects(browser, url, count):
    for _index in range(count):
        url = browser.get(url).headers["location"]
    return url


def complete_connection(client, return_url, subject):
    body = {"code": URL(return_url).query["code"]}
    return client.post("/api/v1/connections/complete", json=body, headers={"Toolhub-Subject": subject})


def test_browser_flow_connects_only_the_subject_that_the_host_confirms(scenario, server, setup_agent):
    bot = setup_agent()
    reply = bot.call("get_order")
    link = reply["error"]["connect_url"]
    assert (get_outcome(reply), link in reply["content"]) == ("connection_required", True)
    assert bot.call("refund")["error"]["connect_url"] == link
    assert "connect_url" not in bot.call("no_such_tool")["error"]
    with httpx.Client(trust_env=False) as browser, httpx.Client(trust_env=False) as other_browser:
        assert other_browser.get(follow_redirects(browser, link, 2)).status_code == 400

        # u1 forwards the link to u2, whose browser the host knows as u2's.
        return_url = follow_redirects(browser, link, 3)
        assert return_url.startswith(f"{RETURN_URL}&code=")
        assert [complete_connection(bot, return_url, name).status_code for name in ("u2", "u1")] == [403, 404]
        assert not Credential.objects.exists()

        assert complete_connection(bot, follow_redirects(browser, link, 3), "u1").json()["source"] == "shop"
        assert browser.get(link).status_code == 404
    reply = bot.call("get_order")
    assert reply["status"] == "success"
    text = scenario.dump_database() + str(reply)
    assert not [token for token in server.access_tokens | server.refresh_tokens if token in text]
    bot.delete("/api/v1/connections/shop", headers={"Toolhub-Subject": "u1"}).raise_for_status()
    assert bot.call("get_order")["error"]["connect_url"] != link


def test_credential_belongs_to_one_subject_agent_and_host(scenario, server, setup_agent):
    bot = setup_agent()
    store_connection(bot, server.issue_tokens())
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    other = scenario.create_agent_client("other")
    replies = [bot.call("get_order"), bot.call("get_order", subject="u2"), other.call("get_order")]
    assert list(map(get_outcome, replies)) == ["success", "connection_required", "connection_required"]
    assert "connect_return_url" in httpx.get(replies[2]["error"]["connect_url"], trust_env=False).text
    assert "connect_url" not in bot.call("get_order", subject=None)["error"]

    new_host = MockService()
    try:
        scenario.apply_and_wait(sources=[scenario.build_source(base_url=new_host.url, auth=server.auth)])
        assert (get_outcome(bot.call("get_order")), new_host.requests) == ("connection_required", [])
    finally:
        new_host.close()


def test_call_is_held_only_with_a_connection_and_runs_with_the_requester_credential(scenario, server, setup_agent):
    grants = [{"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "has(lookup.echo)"}]
    bot = setup_agent(policies=[APPROVAL], grants=grants)
    assert bot.call("refund", {"amount": 1})["error"]["connect_url"]
    store_connection(bot, tokens := server.issue_tokens())
    held = bot.call("refund", {"amount": 1})
    assert held["status"] == "pending"
    scenario.post_decision(held)
    assert bot.result(held)["status"] == "success"
    assert {request.headers["authorization"] for request in scenario.service.requests} == {
        f"Bearer {tokens['access_token']}"
    }


def test_workflow_needs_the_connections_of_its_steps_before_it_starts(server, setup_agent):
    bot = setup_agent()

    def run_plan():
        plan = {"steps": [{"id": "read", "tool": "get_order"}]}
        return get_outcome(bot.post("/api/v1/plans", json=plan, headers={"Toolhub-Subject": "u1"}).json())

    assert run_plan() == "connection_required"
    store_connection(bot, server.issue_tokens())
    assert run_plan() in ("success", "empty")


def test_twenty_concurrent_calls_in_two_processes_refresh_once(scenario, server, setup_agent):
    bot = setup_agent()
    store_connection(bot, server.issue_tokens(expires_in=0))
    server.response_options = {"until": (release := threading.Event())}
    lock_states = "SELECT a.state, l.granted FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE {}"
    query = lock_states.format("l.locktype = 'advisory' AND a.xact_start IS NULL = l.granted")

    def run_task(index):
        if index < 20:
            return get_outcome(bot.call(("get_order", "refund")[index % 2], {"order_id": str(index)}))
        # One process holds the lock outside a transaction, and another waits for it.
        wait_until(lambda: {("idle", True), ("active", False)} <= set(scenario.execute_sql(query)))
        return release.set()

    assert run_concurrently(run_task, 21)[:20] == ["success"] * 20
    assert len(server.list_grants()) == 1


def test_failed_refresh_keeps_the_credential_unless_the_grant_is_invalid(scenario, server, setup_agent):
    bot = setup_agent(make_read_tool(retries=0, breaker={"failures": 1}))
    store_connection(bot, server.issue_tokens(expires_in=0))
    scenario.service.set_responses("/token", MockResponse(status=503), MockResponse(status=503), server.redeem_grant)
    assert [get_outcome(bot.call("get_order")) for _ in range(3)] == ["upstream_error", "upstream_error", "success"]
    server.access_tokens.clear()
    server.refresh_tokens.clear()
    assert bot.call("get_order")["error"]["connect_url"]
    assert list_connected_sources(bot) == []


@pytest.mark.parametrize("auth_type", ["user_oauth2", "oauth2"])
def test_write_is_sent_once_more_after_a_401(scenario, server, setup_agent, auth_type):
    service_auth = server.auth | {"type": "oauth2", "authorization_url": None}
    bot = setup_agent(auth=service_auth if auth_type == "oauth2" else None)
    store_connection(bot, server.issue_tokens())
    assert bot.call("refund", {"amount": 1})["attempts"] == 1
    server.access_tokens.clear()
    reply = bot.call("refund", {"amount": 2})
    assert (reply["status"], reply["attempts"]) == ("success", 2)
    scenario.service.set_responses("/refunds", MockResponse(status=401))
    reply = bot.call("refund", {"amount": 3})
    assert (reply["status"], reply["attempts"]) == ("error", 2)


def test_401_after_uncertain_attempt_is_outcome_unknown(scenario, server, setup_agent):
    bot = setup_agent(make_write_tool(idempotent=True, retries=1))
    store_connection(bot, server.issue_tokens())
    scenario.service.set_responses("/refunds", MockResponse(status=500), MockResponse(status=401))
    reply = bot.call("refund", {"amount": 1})
    assert (get_outcome(reply), "Nothing ran" in reply["content"]) == ("outcome_unknown", False)


def test_personal_token_is_validated_and_ends_cached_results(scenario, server, setup_agent):
    bot = setup_agent(make_read_tool(cache_ttl_s=60), auth={"type": "user_token"})
    with Toolhub(scenario.url, bot.token, subject="u1") as client:
        client.store_connection("shop", server.issue_tokens()["access_token"])
        assert [client.call("get_order").cached for _ in range(2)] == [False, True]
        assert [set(connection) for connection in client.list_connections()] == [
            {"source", "type", "connected_at", "expires_at"}
        ]
        client.remove_connection("shop")
        assert client.call("get_order").error["code"] == "connection_required"
        client.store_connection("shop", server.issue_tokens()["access_token"])
        assert not client.call("get_order").cached

    responses = [
        store_connection(bot, {"access_token": "a\n"}),
        store_connection(bot, {"access_token": "a", "refresh_token": "b"}),
        store_connection(bot, {"access_token": "a"}, source="unknown"),
        store_connection(bot, {"access_token": "a"}, subject=""),
    ]
    assert [response.status_code for response in responses] == [422, 422, 404, 400]


def test_held_call_uses_the_token_exchanged_for_its_jwt(scenario, server, setup_agent):
    key, url = SigningKey("k1"), scenario.service.url
    scenario.service.set_responses("/keys", MockResponse({"keys": [key.jwk]}))
    provider = {"name": "company", "issuer": url, "audience": "toolhub", "jwks_url": f"{url}/keys"}
    scenario.apply_config(identity_providers=[provider | {"allow_private_network": True}])
    auth = server.auth | {"type": "token_exchange", "authorization_url": None}
    bot = setup_agent(auth=auth, agent={"identity_provider": "company"}, policies=[APPROVAL])
    bot.headers["Toolhub-Subject-Token"] = subject_token = key.sign_token(iss=url)
    assert bot.call("get_order", subject=None)["status"] == "success"
    held = bot.call("refund", {"amount": 1}, subject=None)
    remove_subject_tokens()
    server.access_tokens.clear()
    server.refresh_tokens.clear()
    scenario.post_decision(held)
    assert bot.result(held)["status"] == "success"
    # The scheduled task may remove the JWT between the two calls, which causes another exchange.
    assert [grant.get("subject_token") for grant in server.list_grants()][-3:] == [subject_token, None, subject_token]
    assert subject_token not in scenario.dump_database()
    remove_subject_tokens()
    assert decrypt_tokens(Credential.objects.get().encrypted_tokens).subject_token is None

    for change, expected_count in (({"audience": "other"}, 1), ({"issuer": f"{url}/other"}, 0)):
        scenario.apply_config(identity_providers=[provider | {"allow_private_network": True} | change])
        assert Credential.objects.count() == expected_count


def test_erasure_deletes_credentials_and_links(server, setup_agent):
    bot = setup_agent()
    bot.call("get_order", subject="erase-1")
    store_connection(bot, server.issue_tokens(), "erase-2")
    store_connection(bot, server.issue_tokens(), "kept")
    wait_until(lambda: not OpenCall.objects.exists())
    for subject in ("erase-1", "erase-2"):
        erase_subject(actor=CONSOLE_ACTOR, subject=subject)
    assert [row.subject for model in (Credential, PendingConnection) for row in model.objects.all()] == ["kept"]


def test_save_source_rejects_invalid_auth(scenario):
    for auth_type, field in (
        ("user_oauth2", "authorization_url"),
        ("user_token", "client_id"),
        ("token_exchange", "token_url"),
    ):
        with pytest.raises(ToolhubError, match=f"auth.{field}"):
            scenario.apply_config(sources=[scenario.build_source(auth={"type": auth_type, "client_id": "a"})])
