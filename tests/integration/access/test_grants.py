import pytest

from tests.support.scenario import REFUND_PROPERTIES, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError

USER = {"user_id": {"type": "string"}}
OWNER_GRANT = {"tools": ["orders"], "require": "args.user_id == subject.id", "message": "Only the current customer."}
LOOKUP_GRANT = {
    "tools": ["refund"],
    "lookup": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}},
    "require": "lookup.user_id == subject.id && args.amount <= lookup.amount",
}


def test_ungranted_tool_is_hidden(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool("wipe_db"), grants=[{"tools": ["get_order"]}])
    hidden, missing, misspelled = (bot.call(name) for name in ("wipe_db", "wipe_dc", "get_ordr"))
    assert hidden["error"] == missing["error"] | {"message": missing["content"].replace("wipe_dc", "wipe_db")}
    assert (get_outcome(hidden), hidden["version"], list(bot.get_tools())) == ("unknown_tool", None, ["get_order"])
    assert "wipe_db" not in missing["content"] and "“get_order”" in misspelled["content"]
    record = scenario.get_call_record(hidden)
    assert (record["agent"], record["tool"], record["decisions"][0]["by"], scenario.service.requests) == (
        "bot",
        "wipe_db",
        "no grant",
        [],
    )


@pytest.mark.parametrize(
    "selector", [{"tools": ["get_*"]}, {"sources": ["shop"]}, {"categories": ["orders"]}, {"tags": ["safe"]}]
)
def test_grants_select_by_name_source_category_or_tag(scenario, selector):
    scenario.apply_config(sources=[scenario.build_source(name="bank")])
    bot = scenario.setup_agent(
        make_read_tool(category="orders", tags=["a", "safe"]),
        make_write_tool(source="bank", category="money", tags=["a"]),
        grants=[selector],
    )
    assert list(bot.get_tools()) == ["get_order"]


def test_rule_binds_argument_to_subject(scenario, execution_mode):
    bot = scenario.setup_agent(make_read_tool("orders", properties=USER, **execution_mode), grants=[OWNER_GRANT])
    assert get_outcome(bot.call("orders", {"user_id": "u1"})) == "success"
    other, anonymous, absent = (
        bot.call("orders", {"user_id": "u2"}),
        bot.call("orders", {"user_id": "u1"}, subject=None),
        bot.call("orders"),
    )
    assert {get_outcome(other), get_outcome(anonymous), get_outcome(absent)} == {"forbidden"}
    assert other["content"].startswith("Only the current customer.") and "Toolhub-Subject" in anonymous["content"]
    assert scenario.get_call_record(other)["decisions"] == [
        {"outcome": "refused", "by": "role support, grant 1", "rule": OWNER_GRANT["require"]}
    ]
    assert len(scenario.service.requests) == 1


def test_rules_read_nested_values_agent_time_and_attributes(scenario):
    lines = {"lines": {"type": "array", "items": {"type": "object", "properties": {"price": {"type": "number"}}}}}
    rule = "args.lines.all(l, l.price * 2.0 < 10.0) && agent.name == 'bot'"
    rule += " && now > timestamp('2020-01-01T00:00:00Z') && subject.tier == 1"
    bot = scenario.setup_agent(make_write_tool(properties=lines), grants=[{"tools": ["refund"], "require": rule}])
    tier_headers = {"Toolhub-Subject-Attributes": '{"tier": 1}'}
    cases = [([1, 4], tier_headers), ([1, 5], tier_headers), ([2], {})]
    replies = [
        bot.call("refund", {"lines": [{"price": p} for p in prices]}, headers=headers) for prices, headers in cases
    ]
    assert list(map(get_outcome, replies)) == ["success", "forbidden", "forbidden"]


def test_grant_restricts_visible_and_accepted_parameters(scenario):
    properties = REFUND_PROPERTIES | {
        "override": {"type": "string", "enum": ["launch-code"]},
        "fee": {"type": "number", "default": 1},
    }
    bot = scenario.setup_agent(
        make_write_tool(properties=properties), grants=[{"tools": ["refund"], "parameters": ["order_id", "amount"]}]
    )
    assert bot.get_tools()["refund"]["parameters"] == {"type": "object", "properties": REFUND_PROPERTIES}
    disallowed, misspelt = bot.call("refund", {"override": "x"}), bot.call("refund", {"overide": "x"})
    assert (get_outcome(disallowed), "launch-code" in disallowed["content"], "override" in misspelt["content"]) == (
        "forbidden",
        False,
        False,
    )
    assert (get_outcome(bot.call("refund", {"amount": 1})), scenario.service.requests[0].json) == (
        "success",
        {"amount": 1, "fee": 1},
    )


def test_single_grant_must_allow_all_arguments(scenario):
    bot = scenario.setup_agent(
        make_write_tool(), grants=[{"tools": ["refund"], "parameters": [name]} for name in REFUND_PROPERTIES]
    )
    calls = [{"amount": 1}, {"order_id": "A"}, {"amount": 1, "order_id": "A"}]
    assert [get_outcome(bot.call("refund", arguments)) for arguments in calls] == ["success", "success", "forbidden"]


def test_wildcard_grant_never_overrides_exact_grant_rule(scenario):
    bot = scenario.setup_agent(make_read_tool("orders", properties=USER), make_read_tool(), grants=[OWNER_GRANT])
    scenario.apply_and_wait(
        roles=[{"name": "all", "grants": [{"tools": ["*"]}]}], agents=[{"name": "bot", "roles": ["all", "support"]}]
    )
    assert get_outcome(bot.call("orders", {"user_id": "u2"})) == "forbidden"
    assert get_outcome(bot.call("orders", {"user_id": "u2"}, headers={"Toolhub-Roles": "all"})) == "unknown_tool"
    assert [list(bot.get_tools(**{"Toolhub-Roles": roles})) for roles in ("support", "root", "")] == [
        ["orders"],
        [],
        [],
    ]


def test_save_role_warns_about_ineffective_rule(scenario):
    scenario.setup_agent(make_read_tool("orders", properties=USER), grants=[OWNER_GRANT])
    report = scenario.apply_config(
        roles=[{"name": "loose", "grants": [{"tools": ["orders"]}]}],
        agents=[{"name": "bot", "roles": ["support", "loose"]}],
    )
    [warning] = report.warnings
    assert "role support, grant 1 have no effect on orders, because of role loose, grant 1" in warning
    saved = (
        scenario.get_user_client("ada")
        .patch("/roles/support", json={"grants": [OWNER_GRANT, {"tools": ["orders"]}]})
        .json()
    )
    assert "because of role support, grant 2" in saved["warnings"][0]


def test_require_result_withholds_other_subjects_result(scenario, execution_mode):
    results = [{"user_id": "u1"}, {"user_id": "u2", "address": "Elm St"}, {"user_id": "u1\0x"}, {"address": "Elm St"}]
    scenario.service.set_responses(
        "/orders", *map(MockResponse, results), MockResponse({"error": "Elm St is archived"}, 410)
    )
    bot = scenario.setup_agent(
        make_read_tool(**execution_mode),
        grants=[{"tools": ["get_order"], "require_result": "result.user_id == subject.id"}],
    )
    replies = [bot.call("get_order") for _ in range(5)]
    assert list(map(get_outcome, replies)) == ["success", "forbidden", "forbidden", "forbidden", "forbidden"]
    assert "Elm" not in str([*replies, *map(bot.result, replies)])
    assert (
        scenario.get_call_record(replies[1])["result"],
        scenario.get_call_record(replies[1])["result_withheld"],
    ) == (results[1], True)


def test_lookup_guards_write_and_is_hidden_from_agent(scenario, execution_mode):
    orders = {
        "mine": MockResponse({"user_id": "u1", "amount": 10}),
        "theirs": MockResponse({"user_id": "u2", "amount": 10}),
        "none": MockResponse(status=404),
    }
    scenario.service.set_responses("/orders", lambda request: orders[request.query["order_id"][0]])
    bot = scenario.setup_agent(make_write_tool(), make_read_tool(**execution_mode), grants=[LOOKUP_GRANT])
    cases = [("theirs", 5), ("mine", 11), ("none", 5), ("mine", 10)]
    replies = [bot.call("refund", {"order_id": order, "amount": amount}) for order, amount in cases]
    assert list(map(get_outcome, replies)) == ["forbidden"] * 3 + ["success"]
    assert (len({reply["content"] for reply in replies[:3]}), len(scenario.service.get_requests("/refunds"))) == (1, 1)
    lookup = scenario.query_calls(parent_id=replies[0]["id"]).get()
    assert (lookup.door, bot.get(f"/api/v1/calls/{lookup.id}").status_code, list(bot.get_tools())) == (
        "lookup",
        404,
        ["refund"],
    )


def test_failed_lookup_rejects_call(scenario):
    scenario.service.set_responses("/orders", MockResponse(status=500))
    reply = scenario.setup_agent(make_write_tool(), make_read_tool(retries=0), grants=[LOOKUP_GRANT]).call(
        "refund", {"order_id": "A", "amount": 1}
    )
    assert (get_outcome(reply), reply["error"]["retryable"], scenario.service.get_requests("/refunds")) == (
        "forbidden",
        True,
        [],
    )


def test_rule_on_removed_parameter_rejects_call(scenario):
    grant = {"tools": ["orders"], "require": "!has(args.user_id) || args.user_id == subject.id"}
    bot = scenario.setup_agent(make_read_tool("orders", properties=USER), grants=[grant])
    report = scenario.apply_config(tools=[make_read_tool("orders", properties={"customer": {"type": "string"}})])
    scenario.wait_for_reload()
    assert (get_outcome(bot.call("orders", {"customer": "u2"})), "no field “user_id”" in report.warnings[0]) == (
        "forbidden",
        True,
    )


@pytest.mark.parametrize(
    ("grant", "message"),
    [
        ({"tools": ["refnud"]}, "Did you mean “refund”"),
        ({"tags": ["nope"]}, "matches no tool"),
        ({"require": "true"}, "must name a tool"),
        ({"tools": ["refund"], "require": "args.amont < 5"}, "Did you mean “amount”"),
        ({"tools": ["refund", "get_order"], "require": "args.amount < 5"}, "cannot be evaluated for get_order"),
        ({"tools": ["refund"], "parameters": ["order_id", "amont"]}, "Did you mean “amount”"),
        ({"tools": ["refund"], "parameters": ["amount"]}, "leaves out order_id"),
        ({"tools": ["refund"], "require_result": "result.ok"}, "too late for a write"),
        ({"tools": ["refund"], "require": "lookup.ok"}, "not available"),
        ({**LOOKUP_GRANT, "lookup": {"tool": "refund"}}, "must be a read-only tool"),
        (
            {**LOOKUP_GRANT, "lookup": {"tool": "get_order", "arguments": {"order": "args.order_id"}}},
            "Did you mean “order_id”",
        ),
    ],
)
def test_save_role_rejects_invalid_grant(scenario, grant, message):
    with pytest.raises(ToolhubError, match=message):
        scenario.setup_agent(make_write_tool(required=["order_id"]), make_read_tool(), grants=[grant])


def test_require_result_rejects_tool_changed_to_write(scenario):
    bot = scenario.setup_agent(make_read_tool("t"), grants=[{"tools": ["t"], "require_result": "result.ok"}])
    scenario.apply_and_wait(tools=[make_write_tool("t")])
    assert (get_outcome(bot.call("t")), scenario.service.requests) == ("forbidden", [])


def test_published_tool_is_callable_immediately(scenario):
    bot = scenario.setup_agent(make_read_tool())
    for number in range(5):
        bot.call("get_order")
        scenario.apply_config(tools=[make_write_tool(f"new_{number}")])
        assert get_outcome(bot.call(f"new_{number}")) == "success"


def test_blocked_lookup_returns_specific_error_code(scenario):
    bot = scenario.setup_agent(
        make_write_tool(), make_read_tool(path="/orders/{order_id}", required=["order_id"]), grants=[LOOKUP_GRANT]
    )
    assert get_outcome(bot.call("refund", {"order_id": "a/b", "amount": 1})) == "invalid_arguments"
    scenario.get_user_client("ada").post("/kill-switches", json={"scope": "tool", "name": "get_order"})
    scenario.wait_for_reload()
    assert get_outcome(bot.call("refund", {"order_id": "a", "amount": 1})) == "suspended"
