import time

import pytest

from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError

DOWN = MockResponse(status=503)


def test_cache_key_includes_arguments_subject_and_version(scenario, execution_mode):
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=60, cost=1, **execution_mode), make_read_tool("plain"))
    calls = [({"order_id": "1"}, "u1"), ({"order_id": "1"}, "u1"), ({"order_id": "2"}, "u1"), ({"order_id": "1"}, "u2")]
    replies = [bot.call("get_order", arguments, subject=subject) for arguments, subject in calls]
    assert [(reply["cached"], scenario.get_call_record(reply)["cost"]) for reply in replies] == [
        (False, 1),
        (True, 0),
        (False, 1),
        (False, 1),
    ]
    scenario.apply_and_wait(tools=[make_read_tool(cache_ttl_s=60, description="Changed.", **execution_mode)])
    assert [bot.call(name, {"order_id": "1"})["cached"] for name in ("get_order", "plain", "plain")] == [False] * 3


def test_cache_key_includes_template_values(scenario):
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=60), source={"headers": {"X-Tenant": "{subject.tenant}"}})
    tenants = [{"Toolhub-Subject-Attributes": f'{{"tenant": "{name}"}}'} for name in "aba"]
    assert [bot.call("get_order", headers=headers)["cached"] for headers in tenants] == [False, False, True]


def test_cache_expires_entries_and_skips_errors(scenario):
    scenario.service.set_responses("/orders", MockResponse(status=404), MockResponse({"n": 1}), MockResponse({"n": 2}))
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=1))
    assert [bot.call("get_order")["data"] for _ in range(3)] == [None, {"n": 1}, {"n": 1}]
    time.sleep(1.05)
    assert bot.call("get_order")["data"] == {"n": 2}


def test_cached_result_is_checked_against_caller_rules(scenario):
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=60))
    rule = {"tools": ["get_order"], "require_result": "!result.ok"}
    bot.call("get_order")
    scenario.apply_and_wait(roles=[{"name": "support", "grants": [rule]}])
    reply = bot.call("get_order")
    # A withheld result is fetched again, as a missing one is.
    assert (get_outcome(reply), reply["data"], len(scenario.service.requests)) == ("forbidden", None, 2)


@pytest.mark.parametrize(("status", "outcome"), [(200, "success"), (404, "upstream_error")])
def test_concurrent_cache_misses_send_one_request(scenario, execution_mode, status, outcome):
    scenario.service.set_responses("/orders", MockResponse({"n": 1}, status, delay=1))
    bot = scenario.setup_agent(make_read_tool(cache_ttl_s=60, **execution_mode))
    assert (
        set(run_concurrently(lambda _: get_outcome(bot.call("get_order")), 30)),
        len(scenario.service.requests),
    ) == ({outcome}, 1)


def test_failed_read_falls_back_and_reports_degraded(scenario, execution_mode):
    scenario.service.set_responses("/orders", DOWN, MockResponse(status=404))
    bot = scenario.setup_agent(
        make_read_tool(retries=0, fallback={"tool": "replica"}, **execution_mode),
        make_read_tool("replica", "/replica", **execution_mode),
    )
    reply = bot.call("get_order", {"order_id": "1"})
    assert (get_outcome(reply), reply["degraded"], reply["content"].startswith("Degraded")) == ("success", True, True)
    assert scenario.service.get_requests("/replica")[0].query == {"order_id": ["1"]}
    assert [(entry.tool, entry.door) for entry in scenario.query_calls(parent_id=reply["id"])] == [
        ("replica", "fallback")
    ]
    assert (get_outcome(bot.call("get_order")), len(scenario.service.get_requests("/replica"))) == ("upstream_error", 1)


@pytest.mark.parametrize(
    ("grant", "risk"),
    [
        ({"tools": ["get_order"]}, "low"),
        ({"tools": ["replica"], "require": "false"}, "low"),
        ({"tools": ["replica"]}, "high"),
    ],
)
def test_fallback_requires_agent_permission(scenario, grant, risk):
    scenario.service.set_responses("/orders", DOWN)
    tools = make_read_tool(retries=0, fallback={"tool": "replica"}), make_read_tool("replica", "/replica", risk=risk)
    reply = scenario.setup_agent(*tools, grants=[{"tools": ["get_order"]}, grant]).call("get_order")
    assert (get_outcome(reply), "replica" in reply["content"], scenario.service.get_requests("/replica")) == (
        "upstream_error",
        False,
        [],
    )


def test_fallback_result_must_pass_primary_tool_rule(scenario):
    scenario.service.set_responses("/orders", DOWN)
    grants = [{"tools": ["get_order"], "require_result": "!result.ok"}, {"tools": ["replica"]}]
    bot = scenario.setup_agent(
        make_read_tool(retries=0, fallback={"tool": "replica"}), make_read_tool("replica", "/replica"), grants=grants
    )
    assert get_outcome(bot.call("get_order")) == "forbidden"


def test_stale_result_is_served_during_outage(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"n": 1}), DOWN)
    bot = scenario.setup_agent(
        make_read_tool(retries=0, fallback={"stale_s": 60}, breaker={"failures": 1}, **execution_mode)
    )
    replies = [bot.call("get_order") for _ in range(3)]
    assert [(reply["data"], reply["degraded"], reply["attempts"]) for reply in replies] == [
        ({"n": 1}, False, 1),
        ({"n": 1}, True, 1),
        ({"n": 1}, True, 0),
    ]
    assert get_outcome(bot.call("get_order", subject="u2")) == "circuit_open"


@pytest.mark.parametrize(("response", "outcome"), [(MockResponse({"ok": True}), "success"), (DOWN, "outcome_unknown")])
def test_write_without_effect_falls_back_once(scenario, response, outcome):
    scenario.service.set_responses("/refunds", MockResponse(status=429), MockResponse({"ok": True}))
    scenario.service.set_responses("/other", response)
    bot = scenario.setup_agent(make_write_tool(fallback={"tool": "other"}), make_write_tool("other", "/other"))
    first = bot.call("refund")
    assert (get_outcome(first), bot.call("refund")["id"], len(scenario.service.requests)) == (outcome, first["id"], 2)


def test_read_cannot_fall_back_to_write(scenario):
    with pytest.raises(ToolhubError, match="same side_effect"):
        scenario.setup_agent(make_read_tool(fallback={"tool": "refund"}), make_write_tool())


def test_fallback_business_error_is_returned(scenario):
    scenario.service.set_responses("/refunds", MockResponse(status=429))
    scenario.service.set_responses("/other", MockResponse({"error": "card declined"}, 402))
    reply = scenario.setup_agent(make_write_tool(fallback={"tool": "other"}), make_write_tool("other", "/other")).call(
        "refund"
    )
    assert ("card declined" in reply["content"], reply["error"]["retryable"]) == (True, False)
