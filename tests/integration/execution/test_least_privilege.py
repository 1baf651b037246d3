import uuid

import pytest

from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.cli import build_parser
from toolhub.commands.suggestions import print_role_suggestion
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.simulation.replay import replay_calls


@pytest.fixture
def name():
    return f"bot{uuid.uuid4().hex}"


def create_agent(scenario, name, tools, *roles):
    scenario.setup_agent(*tools)
    scenario.apply_config(roles=list(roles), agents=[{"name": name, "roles": [role["name"] for role in roles]}])
    return scenario.create_agent_client(name)


def apply_suggestion(scenario, name):
    """Apply the suggested role, check that no successful call is decided differently, and return the suggestion."""
    suggestion = scenario.get_user_client("ada").get(f"/role-suggestions/{name}").raise_for_status().json()
    before = load_snapshot_in_transaction()
    scenario.apply_config(suggestion["yaml"])
    scenario.apply_and_wait(agents=[{"name": name, "roles": [suggestion["role"]["name"]]}])
    replay = replay_calls(before, load_snapshot_in_transaction(), CallEntry.objects.filter(agent=name, error_code=""))
    assert (replay.calls > 0, replay.shifts) == (True, [])
    return suggestion


def test_suggested_role_allows_only_recorded_usage(scenario, name, capsys):
    scenario.service.set_responses("/orders", MockResponse({"left": 100}))
    condition = {"lookup": {"tool": "get_order"}, "require": "args.amount <= lookup.left", "hide_fields": ["card"]}
    grants = [
        {"tools": ["refund"], "require": "args.amount == 777"},
        {"tools": ["refund"], **condition},
        {"sources": ["shop"], "require": "!has(args.amount) || args.amount < 5"},
    ]
    deny = [{"tools": ["*"], "when": "subject.id == 'u3'"}]
    tools = [make_write_tool(), make_read_tool(), make_read_tool("search")]
    bot = create_agent(scenario, name, tools, {"name": "broad", "grants": grants, "deny": deny})
    replies = [
        bot.call("refund", {"amount": 5}),
        bot.call("search"),
        bot.call("refund", {"amount": 200, "order_id": "A"}),
    ]
    assert list(map(get_outcome, replies)) == ["success", "success", "forbidden"]
    print_role_suggestion(build_parser().parse_args(["policy", "suggest", "--agent", name]))

    suggestion = apply_suggestion(scenario, name)

    assert capsys.readouterr().out == suggestion["yaml"]
    assert "# Never used: role broad, grant 1: " in suggestion["yaml"]
    assert suggestion["role"]["deny"] == deny
    assert suggestion["role"]["grants"] == [
        {"tools": ["refund"], "parameters": ["amount"], **condition},
        {"tools": ["search"], "parameters": [], "require": "!has(dyn(args).amount) || dyn(args).amount < 5"},
    ]
    assert [get_outcome(bot.call("refund", {"amount": amount})) for amount in (6, 777)] == ["success", "forbidden"]
    assert get_outcome(bot.call("search")) == "success"
    assert get_outcome(bot.call("get_order")) == "unknown_tool"
    assert "order_id" in bot.call("refund", {"amount": 7, "order_id": "A"})["error"]["message"]
    for path, status in ((f"{name}?days=0", 422), ("missing", 404)):
        assert scenario.get_user_client("ada").get(f"/role-suggestions/{path}").status_code == status


def test_suggested_role_keeps_compensation_tools_and_separate_totals(scenario, name):
    compensation = {"tool": "undo", "arguments": {"order_id": "'A'"}}
    step = {"id": "a", "tool": "refund", "arguments": {"amount": 5}, "compensate": compensation}
    workflow = {"name": "flow", "source": "workflows", "description": "Runs.", "side_effect": "write", "steps": [step]}
    roles = [
        {
            "name": role,
            "grants": [{"tools": tools, "totals": {"n": {"within_s": window_s}}, "require": "totals.n < 99"}],
        }
        for role, tools, window_s in (("first", ["flow", "refund"], 60), ("second", ["undo"], 90))
    ]
    bot = create_agent(scenario, name, [make_write_tool(), make_write_tool("undo"), workflow], *roles)
    reply = bot.call("flow")
    assert get_outcome(bot.result(reply) if reply["status"] == "pending" else reply) == "success"

    grants = apply_suggestion(scenario, name)["role"]["grants"]

    assert [(grant["tools"], grant["parameters"], grant["require"]) for grant in grants] == [
        (["flow"], [], "totals.n_1 < 99"),
        (["refund"], ["amount"], "totals.n_1 < 99"),
        (["undo"], ["order_id"], "totals.n_2 < 99"),
    ]


def test_erased_payload_leaves_parameters_unrestricted(scenario, name):
    bot = create_agent(scenario, name, [make_write_tool()], {"name": "broad", "grants": [{"tools": ["*"]}]})
    bot.call("refund", {"amount": 5}, subject=name)
    admin = scenario.get_user_client("ada")
    admin.post("/trail/erase", json={"subject": name}).raise_for_status()
    assert admin.get(f"/role-suggestions/{name}").json()["role"]["grants"] == [{"tools": ["refund"]}]
