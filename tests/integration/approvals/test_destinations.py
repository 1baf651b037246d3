"""An approval covers the destination of its call."""

import threading

import pytest

from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse


def assert_stopped(scenario, bot, held):
    reply = bot.result(held)
    assert (get_outcome(reply), "destination of this call changed" in reply["content"]) == ("forbidden", True)
    outcome = scenario.get_user_client("rita").get(f"/approvals/{held['id']}").json()["call_outcome"]
    assert (outcome["state"], outcome["message"], scenario.service.requests) == ("not_run", reply["content"], [])


def test_address_change_after_approval_stops_call(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    held = bot.call("refund")
    with scenario.suspend_processes("calls-worker"):
        destinations = scenario.post_decision(held).json()["destinations"]
        scenario.apply_and_wait(sources=[scenario.build_source(base_url=f"{scenario.service.url}/other")])
    assert destinations == [{"tool": "refund", "source": "shop", "address": scenario.service.url}]
    assert_stopped(scenario, bot, held)
    resent = bot.call("refund")
    scenario.post_decision(resent)
    assert (get_outcome(bot.result(resent)), scenario.service.requests[0].path) == ("success", "/other/refunds")


def test_credential_rotation_does_not_stop_call(scenario):
    bot = scenario.setup_agent(
        make_write_tool(risk="high"), source={"headers": {"X-Api-Key": "first-key", "X-Org": "acme"}}
    )
    held = bot.call("refund")
    scenario.apply_and_wait(sources=[scenario.build_source(headers={"X-Api-Key": "second-key", "X-Org": "acme"})])
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), scenario.service.requests[0].headers["x-api-key"]) == (
        "success",
        "second-key",
    )


@pytest.mark.parametrize("tool", ["get_order", "flow"], ids=["fallback", "workflow step"])
def test_address_change_of_indirect_tool_stops_call(scenario, tool):
    scenario.apply_config(
        sources=[scenario.build_source(name="spare")], tools=[make_read_tool("spare_order", source="spare")]
    )
    bot = scenario.setup_agent(make_read_tool(risk="high", fallback={"tool": "spare_order"}))
    steps = [{"id": "order", "tool": "spare_order"}]
    scenario.apply_and_wait(
        workflows=[{"name": "flow", "description": "Reads an order.", "risk": "high", "steps": steps}]
    )
    held = bot.call(tool)
    scenario.apply_and_wait(sources=[scenario.build_source(name="spare", base_url=f"{scenario.service.url}/other")])
    scenario.post_decision(held)
    reply = bot.result(held)
    assert ("destination of this call changed" in reply["content"], scenario.service.requests) == (True, [])


def test_address_change_stops_approved_workflow_between_steps(scenario):
    is_released = threading.Event()
    scenario.service.set_responses("/orders", MockResponse({"ok": True}, until=is_released))
    bot = scenario.setup_agent(make_read_tool(), make_write_tool())
    steps = [{"id": "order", "tool": "get_order"}, {"id": "refund", "tool": "refund", "after": ["order"]}]
    scenario.apply_and_wait(
        workflows=[{"name": "flow", "description": "Refunds an order.", "risk": "high", "steps": steps}]
    )
    held = bot.call("flow")
    scenario.post_decision(held)
    wait_until(lambda: scenario.service.requests)
    scenario.apply_and_wait(sources=[scenario.build_source(base_url=f"{scenario.service.url}/other")])
    is_released.set()
    assert (get_outcome(bot.result(held)), [request.path for request in scenario.service.requests]) == (
        "forbidden",
        ["/orders"],
    )


def test_approved_call_uses_unchanged_fallback(scenario):
    scenario.service.set_responses("/orders", MockResponse(status=503))
    bot = scenario.setup_agent(
        make_read_tool("spare_order", "/spare"),
        make_read_tool(risk="high", retries=0, fallback={"tool": "spare_order"}),
    )
    held = bot.call("get_order")
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), len(scenario.service.get_requests("/spare"))) == ("success", 1)


def test_call_held_without_digests_stops_only_after_source_edit(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    unchanged, changed = (bot.call("refund", {"amount": amount}) for amount in (1, 2))
    scenario.execute_sql("UPDATE execution_opencall SET body = (body::jsonb - 'encrypted_destinations')::text")
    scenario.post_decision(unchanged)
    assert get_outcome(bot.result(unchanged)) == "success"
    scenario.service.requests.clear()
    scenario.apply_and_wait(sources=[scenario.build_source(base_url=f"{scenario.service.url}/other")])
    scenario.post_decision(changed)
    assert_stopped(scenario, bot, changed)
