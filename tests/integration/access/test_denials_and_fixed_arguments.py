import json

import pytest

from tests.support.scenario import ORDER_PROPERTIES, get_outcome, make_read_tool, make_write_tool
from toolhub.common.errors import ToolhubError

TENANT = ORDER_PROPERTIES | {"tenant_id": {"type": "integer"}}
FIXED = {"tools": ["get_order"], "fixed": {"tenant_id": "subject.tenant"}}


def build_tenant_options(value):
    return {"headers": {"Toolhub-Subject-Attributes": json.dumps({"tenant": value})}}


def setup_deny_rule(scenario, denial):
    scenario.setup_agent(
        make_read_tool(),
        make_write_tool(),
        make_write_tool("wipe", labels=["sensitive"]),
        grants=[{"tools": ["refund", "wipe", "get_order"]}],
    )
    scenario.apply_config(
        roles=[{"name": "limits", "deny": [denial]}], agents=[{"name": "bot", "roles": ["support", "limits"]}]
    )
    return scenario.create_agent_client()


@pytest.mark.parametrize("headers", [{}, {"Toolhub-Roles": "support"}], ids=["all roles", "narrowed"])
def test_deny_rule_overrides_exact_grant_and_hides_tool(scenario, headers):
    bot = setup_deny_rule(scenario, {"labels": ["sensitive"]})
    assert (set(bot.get_tools(**headers)), get_outcome(bot.call("wipe", headers=headers))) == (
        {"get_order", "refund"},
        "unknown_tool",
    )


def test_conditional_deny_rule_rejects_on_true_or_error(scenario):
    bot = setup_deny_rule(scenario, {"tools": ["refund"], "when": "args.amount > 100", "message": "Too much."})
    replies = [bot.call("refund", arguments) for arguments in ({"amount": 100}, {"amount": 101}, {})]
    assert ([get_outcome(reply) for reply in replies], "Too much." in replies[1]["content"]) == (
        ["success", "forbidden", "forbidden"],
        True,
    )


@pytest.mark.parametrize(
    ("grant", "visible"),
    [
        ({"side_effect": "readonly"}, {"get_order", "get_card"}),
        ({"tools": ["*_order"], "side_effect": "readonly"}, {"get_order"}),
        ({"sources": ["shop"], "labels": ["public"]}, {"get_order", "end_order"}),
    ],
)
def test_side_effect_and_labels_narrow_grant(scenario, grant, visible):
    tools = (
        make_read_tool(labels=["public"]),
        make_read_tool("get_card", labels=["sensitive"]),
        make_write_tool("end_order", labels=["public"]),
    )
    assert set(scenario.setup_agent(*tools, grants=[grant]).get_tools()) == visible


def test_fixed_argument_is_hidden_and_set_from_subject(scenario):
    bot = scenario.setup_agent(make_read_tool(properties=TENANT, required=["tenant_id"]), grants=[FIXED])
    assert "tenant_id" not in json.dumps(bot.get_tools())
    assert get_outcome(bot.call("get_order", {"order_id": "A"}, **build_tenant_options("7"))) == "success"
    rejected = [bot.call("get_order", {"tenant_id": 8}, **build_tenant_options(7)), bot.call("get_order")]
    rejected += [bot.call("get_order", **build_tenant_options(value)) for value in ("seven", None, "")]
    assert [get_outcome(reply) for reply in rejected] == ["forbidden"] * 5
    assert "Toolhub-Subject-Attributes" in rejected[1]["content"]
    assert [request.query for request in scenario.service.requests] == [{"order_id": ["A"], "tenant_id": ["7"]}]


def test_writes_for_different_tenants_are_not_deduplicated(scenario):
    bot = scenario.setup_agent(make_write_tool("get_order", properties=TENANT), grants=[FIXED])
    assert [bot.call("get_order", **build_tenant_options(number))["replayed"] for number in (1, 2, 2)] == [
        False,
        False,
        True,
    ]


def test_fixed_value_change_rejects_held_call(scenario):
    bot = scenario.setup_agent(make_read_tool(properties=TENANT, risk="high"), grants=[FIXED])
    held = bot.call("get_order", **build_tenant_options(7))
    scenario.apply_and_wait(roles=[{"name": "support", "grants": [FIXED | {"fixed": {"tenant_id": "8"}}]}])
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), scenario.service.requests) == ("forbidden", [])


@pytest.mark.parametrize(
    ("grant", "message"),
    [
        (FIXED | {"fixed": {"tenant": "subject.tenant"}}, "Did you mean “tenant_id”"),
        (FIXED | {"fixed": {"tenant_id": "args.order_id"}}, "“args” is not available"),
        ({"labels": ["sensitve"]}, "Did you mean “sensitive”"),
        ({"tools": ["*"], "totals": {"n": {"within_s": 5}}, "require": "totals.m < 3"}, "has no field “m”"),
    ],
)
def test_save_role_rejects_invalid_grant(scenario, grant, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.setup_agent(make_read_tool(properties=TENANT), grants=[grant])
