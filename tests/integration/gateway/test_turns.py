import pytest

from tests.support.entry_points import SUBJECT_HEADERS, VENDORS, build_vendor_message, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from tests.support.vendors import check_messages, list_tool_definitions

STRING = {"type": "string"}


def get_outcomes(turn_result):
    return [get_outcome(reply) for reply in turn_result["calls"]]


@pytest.mark.parametrize("vendor", VENDORS)
def test_results_use_vendor_format_and_call_order(scenario, vendor):
    scenario.service.set_responses(
        "/orders", lambda request: MockResponse({"名": request.query["order_id"][0]}, delay=0.3)
    )
    bot = scenario.setup_agent(make_read_tool())
    calls = [("get_order", {"order_id": "A"}), ("nothing", {}), ("get_order", {"order_id": "B"})]
    turn_result = post_turn(bot, *calls, vendor=vendor)
    check_messages(vendor, turn_result["messages"])
    assert (get_outcomes(turn_result), scenario.service.max_active_count) == (["success", "unknown_tool", "success"], 2)
    text = str(turn_result["messages"])
    assert text.index('"名":"A"') < text.index("no tool named") < text.index('"名":"B"')
    assert post_turn(bot, vendor=vendor) == {"messages": [], "calls": []}


@pytest.mark.parametrize(("first", "outcome"), [(400, "upstream_error"), (500, "outcome_unknown"), (900, "pending")])
def test_writes_run_in_order_and_stop_after_failure(scenario, first, outcome):
    scenario.service.set_responses(
        "/refunds", lambda request: MockResponse({}, max(200, request.json["amount"]), delay=0.05)
    )
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool(),
        policies=[{"name": "big", "tools": ["refund"], "when": "args.amount > 800"}],
    )
    refunds = [("refund", {"amount": amount}) for amount in (1, 2, first, 3, 4)]
    turn_result = post_turn(bot, *refunds, ("get_order", {}))
    assert get_outcomes(turn_result) == ["success", "success", outcome, "cancelled", "cancelled", "success"]
    assert [request.json["amount"] for request in scenario.service.get_requests("/refunds")] == [
        1,
        2,
        *[first] * (first < 900),
    ]
    assert "refund comes before it" in turn_result["calls"][3]["content"]
    assert turn_result["calls"][4]["content"] == turn_result["calls"][3]["content"]
    assert scenario.get_call_record(turn_result["calls"][3])["arguments"] == {"amount": 3}


def test_dependencies_run_first_and_cycles_do_not_deadlock(scenario):
    scenario.service.set_responses("/orders", MockResponse([{"order_id": "A1"}], delay=0.4))
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool(depends_on=[{"tool": "get_order", "output_field": "order_id"}]),
        make_read_tool("a", depends_on=[{"tool": "b", "required": False}]),
        make_read_tool("b", depends_on=[{"tool": "a", "required": False}]),
    )
    assert (
        get_outcomes(post_turn(bot, ("refund", {"order_id": "A1"}), ("get_order", {}), ("a", {}), ("b", {})))
        == ["success"] * 4
    )


def test_truncated_or_mismatched_message_runs_nothing(scenario):
    bot = scenario.setup_agent(make_write_tool())
    truncated = build_vendor_message("anthropic", [("refund", {"amount": 1})]) | {"stop_reason": "max_tokens"}
    [reply] = post_turn(bot, vendor="anthropic", message=truncated)["calls"]
    assert (get_outcome(reply), bot.post(f"/api/v1/calls/{reply['id']}/repeat").status_code) == (
        "invalid_arguments",
        409,
    )
    truncated = {"status": "incomplete", "output": build_vendor_message("openai-responses", [("refund", {})])}
    assert get_outcomes(post_turn(bot, vendor="openai-responses", message=truncated)) == ["invalid_arguments"]
    for actual_format in VENDORS:
        for declared_format in set(VENDORS) - {actual_format}:
            body = {"format": declared_format, "message": build_vendor_message(actual_format, [("refund", {})])}
            assert bot.post("/api/v1/turns", json=body).status_code == 422, (actual_format, declared_format)
    assert scenario.service.requests == []


def test_resent_turn_repeats_no_write(scenario):
    bot = scenario.setup_agent(make_write_tool())
    calls = [("refund", {"amount": 1}), ("refund", {"amount": 2})]
    first, second = (post_turn(bot, *calls, headers=SUBJECT_HEADERS | {"Idempotency-Key": "t1"}) for _ in range(2))
    assert (first["messages"], len(scenario.service.requests)) == (second["messages"], 2)


def test_strict_definitions_report_incompatible_tools_and_drop_nulls(scenario):
    bot = scenario.setup_agent(
        make_write_tool(
            properties={"note": STRING | {"maxLength": 3}, "amount": {"type": "number"}}, required=["amount"]
        ),
        make_write_tool("clear", properties={"note": {"type": ["string", "null"]}}),
        make_write_tool("free", properties={"labels": {"type": "object"}}),
    )
    page = bot.get("/api/v1/tools", params={"format": "openai-responses", "strict": "true"}).json()
    assert [entry["name"] for entry in page["not_strict"]] == ["clear", "free"]
    assert page["tools"][2]["parameters"] == {
        "type": "object",
        "properties": {"note": {"anyOf": [STRING, {"type": "null"}]}, "amount": {"type": "number"}},
        "required": ["note", "amount"],
        "additionalProperties": False,
    }
    calls = [
        ("refund", {"amount": 1, "note": None}),
        ("clear", {"note": None}),
        ("refund", {"amount": 1, "note": "long"}),
    ]
    assert get_outcomes(post_turn(bot, *calls)) == ["success", "success", "invalid_arguments"]
    assert [request.json for request in scenario.service.requests] == [{"amount": 1}, {"note": None}]


def test_anthropic_invalid_property_names_are_aliased(scenario):
    bot = scenario.setup_agent(make_read_tool(properties={"sent<": STRING, "sent_lt": STRING, "a[b]": STRING}))
    assert list(list_tool_definitions(bot, format="anthropic")[0]["input_schema"]["properties"]) == [
        "sent_lt_2",
        "sent_lt",
        "a_b_",
    ]
    post_turn(bot, ("get_order", {"sent_lt_2": "1", "sent_lt": "2", "a_b_": "3"}), vendor="anthropic")
    assert scenario.service.requests[0].query == {"sent<": ["1"], "sent_lt": ["2"], "a[b]": ["3"]}


def test_compact_definitions_are_shorter_and_keep_dependencies(scenario):
    verbose_properties = {
        "title": STRING | {"title": "T", "description": "The order's title. It is long.", "examples": ["x"]}
    }
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool(
            properties=verbose_properties, description="Refunds.\n\nMore.", depends_on=[{"tool": "get_order"}]
        ),
    )
    tool = list_tool_definitions(bot, format="gemini", compact=True)[1]
    assert tool["description"] == "Refunds.\nCall get_order first."
    assert tool["parametersJsonSchema"]["properties"] == {"title": STRING | {"description": "The order's title."}}
    assert "must be one of" in bot.get("/api/v1/tools?format=opnai").json()["detail"]
