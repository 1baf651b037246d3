import json
import time

import pytest

from audit.models import Alert
from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool
from tests.support.service import MockResponse

# The attribute's name does not identify it as a credential. Only its use does.
SUBJECT_AUTH = {"headers": {"Authorization": "Bearer {subject.crm}"}}


def build_headers(**attributes):
    return {"Toolhub-Subject-Attributes": json.dumps(attributes)}


@pytest.mark.parametrize("status", [401, 403, 429])
def test_subject_failure_does_not_affect_other_subjects(scenario, status):
    scenario.service.set_responses(
        "/orders",
        lambda request: MockResponse({"ok": True}, status if "expired" in request.headers["authorization"] else 200),
    )
    bot = scenario.setup_agent(make_read_tool(retries=0, breaker={"failures": 2}), source=SUBJECT_AUTH)
    failures = [bot.call("get_order", headers=build_headers(crm="expired")) for _ in range(5)]
    # Long enough for a failure to be reported as the source's health.
    time.sleep(1.1)
    assert list(map(get_outcome, failures)) == ["upstream_error"] * 5
    assert scenario.get_user_client("ada").get("/breakers/get_order").json()["failures"] == 0
    if status == 401:
        assert "this user's credential" in failures[0]["content"]
        assert "administrator" not in failures[0]["content"]
    assert get_outcome(bot.call("get_order", subject="u2", headers=build_headers(crm="valid"))) == "success"
    # A renewed credential is not subject to the repeated failures of the expired one.
    assert get_outcome(bot.call("get_order", headers=build_headers(crm="renewed"))) == "success"
    # Source health is written once a second, and keeps the last error.
    query = """
        SELECT last_error FROM registry_sourcestatus JOIN registry_source ON id = source_id WHERE last_ok_at IS NOT NULL
    """
    assert (wait_until(lambda: scenario.execute_sql(query)), Alert.objects.count()) == ([("",)], 0)


def test_rejected_subject_credential_gets_no_stale_result(scenario):
    scenario.service.set_responses("/orders", MockResponse({"n": 1}), MockResponse(status=401))
    bot = scenario.setup_agent(make_read_tool(fallback={"stale_s": 60}), source=SUBJECT_AUTH)
    replies = [bot.call("get_order", headers=build_headers(crm="revoked")) for _ in range(2)]
    assert list(map(get_outcome, replies)) == ["success", "upstream_error"]


def test_status_401_with_shared_credential_alerts_and_keeps_breaker_closed(scenario):
    scenario.service.set_responses("/orders", lambda request: MockResponse({"ok": True}, 401 if request.query else 200))
    bot = scenario.setup_agent(
        make_read_tool(breaker={"failures": 2}), source={"headers": {"Authorization": "Bearer shared-0123456789"}}
    )
    assert [get_outcome(bot.call("get_order", {"order_id": "1"})) for _ in range(3)] == ["upstream_error"] * 3
    assert (get_outcome(bot.call("get_order", subject="u2")), wait_until(Alert.objects.first).kind) == (
        "success",
        "credentials",
    )


@pytest.mark.parametrize("subject", [None, "u1"])
def test_agents_share_no_cached_or_stale_result(scenario, subject):
    scenario.service.set_responses("/orders", MockResponse({"n": 1}), MockResponse(status=503))
    bot = scenario.setup_agent(make_read_tool(retries=0, cache_ttl_s=60, fallback={"stale_s": 60}))
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    assert [bot.call("get_order", subject=subject)["cached"] for _ in range(2)] == [False, True]
    reply = scenario.create_agent_client("other").call("get_order", subject=subject)
    assert (get_outcome(reply), reply["data"]) == ("upstream_error", None)


def test_mcp_handshake_rejection_does_not_affect_other_subjects(scenario):
    scenario.service.set_responses("/mcp", MockResponse(status=401), MockResponse(status=401), MockResponse(status=429))
    source = {"name": "crm", "kind": "mcp", "url": f"{scenario.service.url}/mcp", "allow_private_network": True}
    tool = {**make_read_tool(source="crm", retries=0, breaker={"failures": 1}), "mcp": {"name": "get_order"}}
    del tool["http"]
    scenario.apply_config(sources=[source | SUBJECT_AUTH], tools=[tool])
    bot = scenario.grant_tools()
    replies = [bot.call("get_order", headers=build_headers(crm="expired")) for _ in range(4)]
    assert "this user's credential" in replies[0]["content"]
    assert (set(map(get_outcome, replies)), Alert.objects.count()) == ({"upstream_error"}, 0)


def test_held_calls_share_approval_only_for_identical_requests(scenario):
    policies = [{"name": "p", "tools": ["get_order"]}]
    bot = scenario.setup_agent(
        make_read_tool(), policies=policies, source={"headers": {"X-Tenant": "{subject.tenant}"}}
    )
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    callers = [(bot, "a"), (bot, "a"), (bot, "b"), (scenario.create_agent_client("other"), "a")]
    ids = [client.call("get_order", headers=build_headers(tenant=tenant))["id"] for client, tenant in callers]
    assert (ids[0] == ids[1], len(set(ids))) == (True, 3)
