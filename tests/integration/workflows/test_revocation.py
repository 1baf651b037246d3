import threading

import pytest

from benchmarks.harness import wait_until
from registry import tools
from tests.integration.workflows.test_runs import build_workflow, get_request_paths, setup_workflow, wait_for_held_step
from tests.support.scenario import CONSOLE_ACTOR, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.keys import revoke_key
from toolhub.access.models import Agent
from toolhub.execution.models import CallEntry
from toolhub.execution.services import kill_switches

STEPS = [
    {"id": "cancel", "tool": "cancel", "compensate": {"tool": "undo"}},
    {"id": "refund", "tool": "refund", "after": ["cancel"], "on_failure": "compensate"},
    {"id": "notify", "tool": "notify", "after": ["refund"]},
]
HOLD_REFUND = [{"name": "p", "tools": ["refund"]}]
STEP_GRANT = {"tools": ["get_order", "cancel", "refund", "notify", "undo"]}


def set_role(scenario, *grants, **fields):
    scenario.apply_config(roles=[{"name": "support", "grants": list(grants), **fields}])


def suspend_workflow(scenario):
    kill_switches.activate_kill_switch(actor=CONSOLE_ACTOR, spec=kill_switches.SwitchSpec(scope="tool", name="flow"))


CHANGES = {
    "withdrawn": lambda scenario: tools.withdraw_tool(actor=CONSOLE_ACTOR, name="flow", revision=None),
    "rolled back": lambda scenario: (
        scenario.get_user_client("ada").post("/tools/flow/rollback", json={}).raise_for_status()
    ),
    "grant revoked": lambda scenario: set_role(scenario, STEP_GRANT),
    "grant narrowed": lambda scenario: set_role(
        scenario, STEP_GRANT, {"tools": ["flow"], "require": "subject.id == 'x'"}
    ),
    "deny rule": lambda scenario: set_role(
        scenario, {"tools": ["*"]}, deny=[{"tools": ["flow"], "when": "subject.id != ''"}]
    ),
    "key revoked": lambda scenario: revoke_key(actor=CONSOLE_ACTOR, key=Agent.objects.get(name="bot").keys.get()),
    "agent deleted": lambda scenario: scenario.get_user_client("ada").delete("/agents/bot").raise_for_status(),
    "kill switch": suspend_workflow,
}


def wait_until_finished(reply):
    return wait_until(lambda: CallEntry.objects.filter(pk=reply["id"]).exclude(status="pending").first())


@pytest.mark.parametrize("change", CHANGES)
def test_paused_run_stops_and_withdraws_its_held_step(scenario, change):
    bot = setup_workflow(scenario, STEPS, policies=HOLD_REFUND)
    scenario.apply_and_wait(workflows=[build_workflow(STEPS, description="The second version.")])
    reply = bot.call("flow", wait=0)
    held = {"id": wait_for_held_step(bot, reply)}
    CHANGES[change](scenario)
    run = wait_until_finished(reply)
    assert run.error_code == ("suspended" if change == "kill switch" else "forbidden")
    assert "no longer allows it. Done: cancel. Not run: notify." in run.payload.content
    assert (scenario.post_decision(held).status_code, get_request_paths(scenario)) == (409, ["cancel"])


def test_step_approved_after_revocation_does_not_run(scenario):
    bot = setup_workflow(scenario, STEPS, policies=HOLD_REFUND)
    reply = bot.call("flow", wait=0)
    held = {"id": wait_for_held_step(bot, reply)}
    set_role(scenario, STEP_GRANT)
    # The approval races the withdrawal of the step. The step must not run in either order.
    assert scenario.post_decision(held).status_code in (200, 409)
    stopped = bot.result(reply)
    assert (get_outcome(stopped), get_request_paths(scenario)) == ("forbidden", ["cancel"])
    assert "Done: cancel." in stopped["content"]
    assert get_outcome(bot.follow_up(stopped, "resume")) == "unknown_tool"

    set_role(scenario, {"tools": ["*"]})
    resumed = bot.follow_up(stopped, "resume", wait=0)
    scenario.post_decision({"id": wait_for_held_step(bot, resumed)})
    assert (get_outcome(bot.result(resumed)), get_request_paths(scenario)) == (
        "success",
        ["cancel", "refund", "notify"],
    )


def test_revocation_finishes_sent_step_and_drops_queued_step(scenario):
    release = threading.Event()
    steps = [
        {"id": name, "tool": "cancel", "arguments": {"order_id": f"'{name}'"}, "on_failure": "skip"} for name in "ab"
    ]
    bot = setup_workflow(scenario, steps, source={"max_concurrency": 1})
    scenario.service.set_responses("/cancel", MockResponse({"ok": True}, until=release))
    reply = bot.call("flow", wait=0)
    wait_until(lambda: get_request_paths(scenario) and CallEntry.objects.filter(parent_id=reply["id"]).count() == 2)
    set_role(scenario, STEP_GRANT)
    scenario.wait_for_reload()
    release.set()
    stopped = bot.result(reply)
    assert (get_outcome(stopped), get_request_paths(scenario)) == ("forbidden", ["cancel"])
    assert sorted(stopped["data"]["steps"].values()) == ["done", "skipped"]


def test_paused_plan_stops_when_its_agent_is_suspended(scenario):
    bot = setup_workflow(scenario, policies=HOLD_REFUND)
    reply = bot.post("/api/v1/plans", json={"steps": STEPS, "wait": 0}).json()
    wait_for_held_step(bot, reply)
    kill_switches.activate_kill_switch(actor=CONSOLE_ACTOR, spec=kill_switches.SwitchSpec(scope="agent", name="bot"))
    assert (wait_until_finished(reply).error_code, get_request_paths(scenario)) == ("suspended", ["cancel"])


def test_unrelated_change_does_not_reevaluate_run_lookup(scenario):
    grant = {"tools": ["flow"], "lookup": {"tool": "get_order"}, "require": "lookup.status == 'paid'"}
    bot = setup_workflow(scenario, STEPS, policies=HOLD_REFUND, grants=[STEP_GRANT, grant])
    scenario.service.set_responses(
        "/orders",
        lambda request: MockResponse({"status": "cancelled" if "cancel" in get_request_paths(scenario) else "paid"}),
    )
    reply = bot.call("flow", wait=0)
    held = {"id": wait_for_held_step(bot, reply)}
    scenario.apply_and_wait(
        tools=[make_read_tool("unrelated"), make_write_tool("other")],
        workflows=[build_workflow(STEPS, description="A newer version.")],
    )
    scenario.post_decision(held)
    assert get_outcome(bot.result(reply)) == "success"
