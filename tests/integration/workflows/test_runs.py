import json
import threading

import pytest
from playwright.sync_api import expect

from benchmarks.harness import wait_until
from tests.support.history import make_unique_name
from tests.support.scenario import click_button, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError
from toolhub.execution.models import CallEntry

ORDER = {"order_id": "args.order_id"}
WRITES = ("intercept", "cancel", "refund", "notify", "undo")
CANCEL_ORDER_STEPS = [
    {"id": "order", "tool": "get_order", "arguments": ORDER},
    {"id": "shipped", "condition": "steps.order.status == 'shipped'"},
    {"id": "intercept", "tool": "intercept", "when": "steps.shipped", "arguments": ORDER},
    {"id": "cancel", "tool": "cancel", "when": "!steps.shipped", "arguments": ORDER},
    {"id": "refund", "tool": "refund", "after": ["intercept", "cancel"], "arguments": {"amount": "steps.order.amount"}},
    {"id": "notify", "tool": "notify", "after": ["refund"]},
]


def build_workflow(steps, **settings):
    parameters = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    return {"name": "flow", "description": "A flow.", "parameters": parameters, "steps": steps, **settings}


def setup_workflow(scenario, steps=CANCEL_ORDER_STEPS, *, tools=(), workflow=None, **options):
    scenario.service.set_responses(
        "/orders", lambda request: MockResponse({"status": request.query.get("order_id", [""])[0], "amount": 7})
    )
    tools_by_name = {
        tool["name"]: tool
        for tool in [make_read_tool(), *(make_write_tool(name, f"/{name}") for name in WRITES), *tools]
    }
    scenario.apply_config(
        sources=[scenario.build_source()],
        tools=list(tools_by_name.values()),
        workflows=[build_workflow(steps, **workflow or {})],
    )
    return scenario.setup_agent(*tools_by_name.values(), **options)


def get_request_paths(scenario):
    return [request.path[1:] for request in scenario.service.requests]


def wait_for_held_step(bot, reply):
    return wait_until(lambda: (bot.result(reply, wait=0)["data"] or {}).get("waiting_for"))[0]


@pytest.mark.parametrize(("status", "branch"), [("shipped", "intercept"), ("paid", "cancel")])
def test_each_branch_runs_with_intermediate_approval(scenario, status, branch):
    bot = setup_workflow(scenario, policies=[{"name": "p", "tools": ["refund"]}])
    reply = bot.call("flow", {"order_id": status}, wait=0)
    held = {"id": wait_for_held_step(bot, reply)}
    assert get_request_paths(scenario) == ["orders", branch]
    scenario.post_decision(held)
    result = bot.result(reply)
    assert (get_outcome(result), get_request_paths(scenario)) == ("success", ["orders", branch, "refund", "notify"])
    assert scenario.service.get_requests("/refund")[0].json == {"amount": 7}
    assert result["content"].startswith(f"Done: order, {branch}, refund, notify. Skipped:")
    assert CallEntry.objects.filter(parent_id=reply["id"], door="step").count() == 4
    assert bot.call("flow", {"order_id": status})["replayed"]


@pytest.mark.parametrize("step", ["orders", "cancel", "refund", "notify"])
def test_worker_crash_at_any_step_repeats_no_write(scenario, step):
    short_timeout_tools = [make_write_tool(name, f"/{name}", timeout_ms=1000, retries=0) for name in WRITES]
    bot, unset_event = setup_workflow(scenario, tools=short_timeout_tools), threading.Event()
    scenario.service.set_responses(
        f"/{step}", MockResponse(until=unset_event), MockResponse({"status": "paid", "amount": 7})
    )
    reply = bot.call("flow", {"order_id": "paid"}, wait=0)
    wait_until(lambda: step in get_request_paths(scenario))
    scenario.toolhub.find_processes("calls-worker")[0].kill()
    if step != "orders":
        rita = scenario.get_user_client("rita")
        [unknown_outcome] = wait_until(lambda: rita.get("/unknown-outcomes").json()["results"], 40)
        assert get_outcome(bot.result(reply, wait=0.5)) == "pending"
        rita.post(f"/unknown-outcomes/{unknown_outcome['id']}/settle", json={"outcome": "happened"}).raise_for_status()
    assert get_outcome(bot.result(reply, wait=40)) == "success"
    assert [path for path in get_request_paths(scenario) if path != "orders"] == ["cancel", "refund", "notify"]


def test_independent_steps_and_runs_execute_concurrently(scenario):
    scenario.service.set_responses("/slow", MockResponse({"n": 1}, delay=0.3))
    steps = [{"id": f"s{number}", "tool": "slow"} for number in range(10)]
    bot = setup_workflow(scenario, steps, tools=[make_read_tool("slow", "/slow")], workflow={"side_effect": "readonly"})
    assert (len(bot.call("flow")["data"]), scenario.service.max_active_count) == (10, 10)
    scenario.service.set_responses("/slow", MockResponse({"n": 1}))
    assert set(run_concurrently(lambda number: get_outcome(bot.result(bot.call("flow"))), 40)) == {"success"}


def test_failure_compensates_in_reverse_and_skip_propagates(scenario):
    scenario.service.set_responses("/notify", MockResponse({"why": "no"}, 400))
    undo = {"tool": "undo", "arguments": {"order_id": "item"}}
    steps = [
        {"id": "each", "tool": "cancel", "for_each": "['a']", "arguments": {"order_id": "item"}, "compensate": undo},
        {"id": "pay", "tool": "refund", "after": ["each"], "compensate": {"tool": "undo", "arguments": {"amount": 1}}},
        {"id": "optional", "tool": "notify", "on_failure": "skip", "after": ["pay"]},
        {"id": "reader", "tool": "intercept", "arguments": {"order_id": "steps.optional.id"}},
        {"id": "last", "tool": "notify", "after": ["reader"], "on_failure": "compensate"},
    ]
    reply = setup_workflow(scenario, steps).call("flow")
    assert [request.json for request in scenario.service.get_requests("/undo")] == [{"amount": 1}, {"order_id": "a"}]
    states = {"each": "undone", "pay": "undone", "optional": "skipped", "reader": "skipped", "last": "failed"}
    assert (get_outcome(reply), reply["data"]["steps"]) == ("upstream_error", states)


def test_stopped_run_resumes_once(scenario):
    scenario.service.set_responses("/notify", MockResponse(status=400), MockResponse({"ok": True}))
    bot = setup_workflow(scenario)
    failed = bot.call("flow", {"order_id": "paid"})
    assert "Done: order, cancel, refund." in failed["content"]
    assert bot.call("flow", {"order_id": "paid"})["replayed"]
    resumed = [bot.follow_up(failed, "resume") for _attempt in range(2)]
    assert [get_outcome(reply) for reply in resumed] == ["success", "success"]
    assert get_request_paths(scenario) == ["orders", "cancel", "refund", "notify", "notify"]


def test_resume_deduplicates_and_keeps_taken_branch(scenario):
    steps = [
        {"id": "first", "tool": "cancel"},
        {"id": "best", "tool": "intercept", "after": ["first"], "on_failure": "skip"},
        {"id": "other", "tool": "refund", "when": "!has(steps.best)"},
        {"id": "last", "tool": "notify", "after": ["other"]},
    ]
    for path in ("/cancel", "/intercept", "/notify"):
        scenario.service.set_responses(path, MockResponse(status=400), MockResponse({"ok": True}))
    bot = setup_workflow(scenario, steps)
    first_run, partial_run = bot.call("flow"), bot.call("flow")
    assert bot.follow_up(first_run, "resume")["replayed"]
    assert get_outcome(bot.follow_up(partial_run, "resume")) == "success"
    assert get_request_paths(scenario) == ["cancel", "cancel", "intercept", "refund", "notify", "notify"]


def test_invalid_rule_fails_step_and_secret_is_not_stored(scenario):
    bot, secret = (
        setup_workflow(scenario, tools=[make_write_tool(secret_parameters=["order_id"])]),
        make_unique_name("secret"),
    )

    def submit_plan(rule, **body):
        steps = [
            {"id": "no", "condition": "true", "when": "false"},
            {"id": "a", "tool": "refund", "arguments": {"order_id": rule}},
        ]
        return get_outcome(bot.post("/api/v1/plans", json={"steps": steps, **body}).json())

    assert [submit_plan(rule) for rule in ("{true: 1}", "has(steps.no) ? 'x' : args.typo")] == ["invalid_arguments"] * 2
    assert submit_plan("args.card", arguments={"card": secret}) == "success"
    assert secret not in scenario.dump_database()


def test_cancel_withdraws_held_step_and_allows_resume(scenario):
    bot = setup_workflow(scenario, policies=[{"name": "p", "tools": ["refund"]}])
    reply = bot.call("flow", {"order_id": "paid"}, wait=0)
    held = {"id": wait_for_held_step(bot, reply)}
    assert (get_outcome(bot.follow_up(reply, "cancel")), get_outcome(bot.result(held))) == ("cancelled", "cancelled")
    resumed = bot.follow_up(reply, "resume", wait=0)
    scenario.post_decision({"id": wait_for_held_step(bot, resumed)})
    assert (get_outcome(bot.result(resumed)), get_request_paths(scenario)) == (
        "success",
        ["orders", "cancel", "refund", "notify"],
    )


def test_steps_use_agent_permissions(scenario):
    bot = setup_workflow(scenario, grants=[{"tools": ["*"]}, {"tools": ["refund"], "require": "args.amount < 5"}])
    assert (get_outcome(bot.call("flow", {"order_id": "paid"})), "refund" in get_request_paths(scenario)) == (
        "forbidden",
        False,
    )
    scenario.apply_and_wait(roles=[{"name": "support", "grants": [{"tools": ["flow", "get_order"]}]}])
    scenario.service.requests.clear()
    assert (get_outcome(bot.call("flow", {"order_id": "x"})), get_request_paths(scenario)) == ("forbidden", [])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [{"id": "a", "tool": "cancel", "after": ["b"]}, {"id": "b", "condition": "steps.a.ok"}],
            "wait for each other",
        ),
        ([{"id": "a", "tool": "nothing"}], "no tool named"),
        ([{"id": "a", "tool": "cancel", "when": "steps.b.ok"}], "“b” is not a step"),
        ([{"id": "a", "tool": "cancel", "when": "size(steps) > 0"}], "must name a step"),
        ([{"id": f"s{n}", "tool": "cancel", "for_each": "[1]", "max_items": 100} for n in range(6)], "500 calls"),
    ],
)
def test_save_and_submit_reject_same_invalid_steps(scenario, steps, message):
    bot = setup_workflow(scenario)
    with pytest.raises(ToolhubError, match=f"(?s)workflows.*{message}"):
        scenario.apply_config(workflows=[build_workflow(steps)])
    assert message in bot.post("/api/v1/plans", json={"steps": steps}).json()["content"]
    assert get_request_paths(scenario) == []


@pytest.mark.parametrize("encode", [list, json.dumps], ids=["data", "JSON in a text"])
def test_goal_expands_dependencies_and_dry_run_sends_nothing(scenario, encode):
    dependencies = [{"tool": "find", "output_field": "order_id"}]
    tools = [
        make_read_tool("find", "/find", {"user": {"type": "string"}}, ["user"]),
        make_write_tool(depends_on=dependencies, required=["order_id"]),
    ]
    scenario.service.set_responses(
        "/find",
        lambda request: MockResponse({"found": encode([{"order_id": order} for order in request.query["user"][0]])}),
    )
    bot = setup_workflow(
        scenario, tools=tools, policies=[{"name": "p", "tools": ["refund"], "when": "args.amount > 5"}]
    )

    def submit_plan(**body):
        return bot.post("/api/v1/plans", json=body, headers={"Toolhub-Subject": "u1"}).json()

    assert "is needed by find" in submit_plan(goal="refund")["detail"]
    dry_run_result = submit_plan(goal="refund", arguments={"user": "a"}, dry_run=True)
    assert [(step["tool"], step["approval"]) for step in dry_run_result["steps"]] == [
        ("find", "no"),
        ("refund", "possible"),
    ]
    large_refund_steps = [{"id": "r", "tool": "refund", "arguments": {"amount": 9, "order_id": "'a'"}}]
    assert (
        submit_plan(steps=large_refund_steps, dry_run=True)["steps"][0]["approvers"],
        get_request_paths(scenario),
    ) == (["reviewers"], [])
    assert "Supply “order_id”" in submit_plan(goal="refund", arguments={"user": "ab", "amount": 1})["content"]
    assert get_outcome(submit_plan(goal="refund", arguments={"user": "a", "amount": 1})) == "success"
    assert scenario.service.get_requests("/refunds")[0].json == {"order_id": "a", "amount": 1}


@pytest.mark.parametrize(("tool", "plan_tool"), [("get_order", "toolhub__read_plan"), ("refund", "toolhub__plan")])
def test_plan_is_paged_and_explained_with_current_grants(scenario, tool, plan_tool):
    bot, admin = setup_workflow(scenario), scenario.get_user_client("ada")
    plan = {
        "steps": [{"id": "a", "tool": tool, "arguments": {"order_id": "'a'"}}],
        "arguments": {"items": ["first", "second"]},
        "output": "args.items",
    }
    reply = bot.post("/api/v1/plans", json=plan).json()
    assert (reply["tool"], get_outcome(reply)) == (plan_tool, "success")
    page_url, explanation_url = f"/api/v1/calls/{reply['id']}?offset=1", f"/explanations/{reply['id']}"
    assert bot.get(page_url).json()["content"] == '["second"]\n(2 in all, 2 to 2 shown)'
    assert admin.get(explanation_url).json()["outcome"] == "allowed"
    question = {"agent": "bot", "tool": plan_tool, "arguments": plan}
    assert admin.post("/explanations", json=question).json()["outcome"] == "allowed"

    scenario.apply_config(roles=[{"name": "support", "grants": [{"tools": ["notify"]}]}])
    wait_until(lambda: bot.get(page_url).status_code == 404)
    explanation = admin.get(explanation_url).json()
    assert explanation["outcome"] == "invalid"
    assert tool in explanation["decisions"][0]["detail"]


def test_console_edits_workflow_and_shows_run_diagram(scenario, console):
    bot, page = setup_workflow(scenario), console()
    page.goto("/tools/flow/edit/")
    text = page.input_value("#text")
    page.fill("#text", text.replace("id: notify", "id: tell"))
    expect(page.locator("#preview svg")).to_contain_text("tell")
    click_button(page, "Save and publish")
    expect(page.locator(".graph")).to_contain_text("tell")
    scenario.wait_for_reload()
    page.goto(f"/calls/{bot.call('flow', {'order_id': 'paid'})['id']}/")
    expect(page.locator(".graph .done")).to_have_count(5)
    assert "workflows:" in scenario.toolhub.run_command("export").stdout
