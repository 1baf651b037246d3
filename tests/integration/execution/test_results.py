from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse


def test_content_has_selected_fields_and_truncation_notice(scenario, execution_mode):
    orders = {"orders": [{"order_id": number, "item": "咖啡", "margin": 0.4} for number in range(100)]}
    scenario.service.set_responses("/orders", MockResponse(orders))
    reply = scenario.setup_agent(
        make_read_tool(result={"fields": ["order_id", "item"], "max_items": 2}, **execution_mode)
    ).call("get_order")
    json_text, note = reply["content"].split("\n")
    assert json_text == '{"orders":[{"order_id":0,"item":"咖啡"},{"order_id":1,"item":"咖啡"}]}'
    assert (note, reply["data"]) == ("(orders: 100 in all, first 2 shown)", orders)


def test_business_error_includes_upstream_message_and_advice(scenario, execution_mode):
    scenario.service.set_responses(
        "/orders",
        MockResponse({"error": "no such order"}, 404),
        MockResponse({"error": "archived"}, 404),
        MockResponse(b"nope", 400),
    )
    advice = {"404": "Check the number.", "archived": "Use the archive.", "default": "Ask a colleague."}
    bot = scenario.setup_agent(make_read_tool(error_advice=advice, **execution_mode))
    for upstream_message, expected in [
        ("no such order", "Check the number."),
        ("archived", "Use the archive."),
        ("nope", "Ask a colleague."),
    ]:
        reply = bot.call("get_order")
        assert (get_outcome(reply), reply["attempts"], reply["error"]["retryable"]) == ("upstream_error", 1, False)
        assert upstream_message in reply["content"] and reply["content"].endswith(expected)


def test_error_when_and_empty_when_classify_200_response(scenario, execution_mode):
    scenario.service.set_responses(
        "/orders",
        MockResponse({"success": False, "why": "closed"}),
        MockResponse({"success": True, "total": 0}),
        MockResponse({"success": True, "total": 1}),
    )
    bot = scenario.setup_agent(
        make_read_tool(error_when="result.success == false", empty_when="result.total == 0", **execution_mode)
    )
    replies = [bot.call("get_order") for _ in range(3)]
    assert list(map(get_outcome, replies)) == ["upstream_error", "empty", "success"]
    assert "closed" in replies[0]["content"]


def test_error_when_failure_makes_write_outcome_unknown(scenario):
    scenario.service.set_responses("/refunds", MockResponse(b"<html>maintenance</html>"))
    assert (
        get_outcome(scenario.setup_agent(make_write_tool(error_when="result.success == false")).call("refund"))
        == "outcome_unknown"
    )


def test_write_with_empty_response_succeeds(scenario):
    scenario.service.set_responses("/refunds", MockResponse(status=204))
    assert get_outcome(scenario.setup_agent(make_write_tool()).call("refund")) == "success"


def test_result_rules_evaluate_large_results_and_nul(scenario):
    rows = [{"ok": True, "owner": "u1", "note": "a\0b"}] * 12_000
    scenario.service.set_responses("/refunds", MockResponse(rows))
    scenario.service.set_responses("/orders", MockResponse(rows))
    is_own = "{}.all(row, row.owner == subject.id)"
    grants = [
        {"tools": ["get_order"], "require_result": is_own.format("result")},
        {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": is_own.format("lookup")},
    ]
    tools = (
        make_write_tool(error_when="result.exists(row, !row.ok)"),
        make_read_tool(empty_when="result.all(row, row.note != 'a')"),
    )
    bot = scenario.setup_agent(*tools, grants=grants)
    assert [get_outcome(bot.call("refund")), get_outcome(bot.call("get_order"))] == ["success", "empty"]
