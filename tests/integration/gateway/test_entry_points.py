"""Run the same cases through every entry point."""

import pytest

from tests.support.entry_points import VENDORS, call_mcp_tool, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool

CASES = [
    ("get_order", {"order_id": "A1"}, "success"),
    ("get_order", {"order_id": 5}, "invalid_arguments"),
    ("get_order", {"order_id": "theirs"}, "forbidden"),
    ("hidden", {}, "unknown_tool"),
    ("refund", {"order_id": "A1", "amount": "5"}, "success"),
    ("refund", {"amount": 5.0, "order_id": "A1"}, "replayed"),
    ("refund", {"order_id": "A1", "amount": 900}, "pending"),
]


def call_entry_point(entry_point, bot, tool, arguments):
    if entry_point == "mcp":
        result = call_mcp_tool(bot, tool, arguments)
        if "error" in result:
            return result["error"]["data"]["code"]
        metadata = result["_meta"]["toolhub/call"]
        assert result["isError"] == (metadata["status"] != "success")
        return "replayed" if metadata["replayed"] else metadata["error_code"] or metadata["status"]
    reply = (
        bot.call(tool, arguments)
        if entry_point == "rest"
        else post_turn(bot, (tool, arguments), vendor=entry_point)["calls"][0]
    )
    return "replayed" if reply["replayed"] else get_outcome(reply)


@pytest.mark.parametrize("entry_point", ["rest", "mcp", *VENDORS])
def test_entry_points_produce_identical_records(scenario, entry_point):
    bot = scenario.setup_agent(
        make_read_tool(),
        make_read_tool("hidden"),
        make_write_tool(),
        grants=[{"tools": ["get_order"], "require": "args.order_id != 'theirs'"}, {"tools": ["refund"]}],
        policies=[{"name": "large", "tools": ["refund"], "when": "args.amount > 500"}],
    )
    assert [call_entry_point(entry_point, bot, tool, arguments) for tool, arguments, _outcome in CASES] == [
        case[2] for case in CASES
    ]
    records = sorted(scenario.query_calls(), key=lambda entry: entry.id)
    actual = [(entry.tool, "replayed" if entry.replay_of else entry.error_code or entry.status) for entry in records]
    assert actual == [(tool, outcome) for tool, _arguments, outcome in CASES]
    assert {(entry.door, entry.subject) for entry in records} == {
        ("turn" if entry_point in VENDORS else entry_point, "u1")
    }
    assert [request.path for request in scenario.service.requests] == ["/orders", "/refunds"]
