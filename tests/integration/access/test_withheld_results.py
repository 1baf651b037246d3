import pytest

from tests.support.entry_points import SUBJECT_HEADERS, call_mcp_tool, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

OWN_RESULT = {"tools": ["*"], "require_result": "result.user_id == subject.id"}
OWN_LOOKUP = {
    "tools": ["refund"],
    "lookup": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}},
    "require": "lookup.user_id == subject.id",
}
RESPONSES = {
    "foreign": MockResponse({"user_id": "u2", "ok": True}, headers={"ETag": '"v1"', "X-Total-Count": "1"}),
    "missing": MockResponse(status=404),
    "gone": MockResponse({"error": "archived"}, 410, {"Retry-After": "5"}),
    "null": MockResponse(None),
}


def observe_call(bot, tool, order_id):
    """Return everything that the agent can observe of seven identical calls, with the ids removed."""
    call = (tool, {"order_id": order_id})
    replies = [bot.call(*call) for _ in range(5)]
    replies += [post_turn(bot, call)["calls"][0], bot.call(*call), bot.result(replies[0])]
    replies.append(bot.get(f"/api/v1/calls/{replies[0]['id']}?offset=0", headers=SUBJECT_HEADERS).json())
    result = call_mcp_tool(bot, *call)
    return [reply | {"id": None} for reply in (*replies, result["_meta"]["toolhub/call"])], result["content"]


@pytest.mark.parametrize(
    ("tool", "grant"), [("get_order", OWN_RESULT), ("primary", OWN_RESULT), ("refund", OWN_LOOKUP)]
)
def test_missing_and_foreign_records_are_indistinguishable(scenario, tool, grant):
    scenario.service.set_responses("/orders", lambda request: RESPONSES[request.query["order_id"][0]])
    scenario.service.set_responses("/down", MockResponse(status=500))
    primary = make_read_tool("primary", "/down", retries=0, fallback={"tool": "get_order"}, breaker={"failures": 1000})
    grants = [grant | {"tools": [tool]}, *([{"tools": ["get_order"]}] if tool == "primary" else [])]
    get_order = make_read_tool(cache_ttl_s=60, error_when=None if tool == "primary" else "!result.ok")
    bot = scenario.setup_agent(
        get_order,
        primary,
        make_write_tool(),
        grants=grants,
        agent={"max_repeated_failures": 50 if tool == "primary" else 5},
    )
    foreign, *others = (observe_call(bot, tool, order_id) for order_id in RESPONSES)
    assert (get_outcome(foreign[0][0]), foreign[0][0]["upstream"]) == ("forbidden", None)
    assert others == [foreign] * len(others)


def test_cache_hit_does_not_reveal_withheld_record(scenario):
    scenario.service.set_responses("/orders", MockResponse({"tenant": 1}))
    bot = scenario.setup_agent(
        make_read_tool(cache_ttl_s=60), grants=[{"tools": ["*"], "require_result": "result.tenant == subject.tenant"}]
    )
    own, foreign = (bot.call("get_order", headers={"Toolhub-Subject-Attributes": f'{{"tenant": {n}}}'}) for n in (1, 2))
    assert (get_outcome(own), get_outcome(foreign), foreign["cached"], foreign["attempts"]) == (
        "success",
        "forbidden",
        False,
        1,
    )


@pytest.mark.parametrize("status", [200, 409, 429])
@pytest.mark.parametrize("tool", ["get_order", "primary"])
def test_hidden_value_is_masked_in_body_and_headers(scenario, tool, status):
    headers = {"Location": "/people/ann%40example.com", "Link": '</orders?after=ann@example.com>; rel="next"'}
    scenario.service.set_responses(
        "/orders", MockResponse({"email": "ann@example.com", "note": "Mail Ann@example.com."}, status, headers)
    )
    scenario.service.set_responses("/down", MockResponse(status=500))
    primary = make_read_tool("primary", "/down", retries=0, fallback={"tool": "get_order"})
    grants = [{"tools": [tool], "hide_fields": ["email"]}, {"tools": ["*"]}]
    reply = scenario.setup_agent(make_read_tool(retries=0), primary, grants=grants).call(tool)
    assert "example.com" not in str(reply)
    assert "Mail [hidden]." in reply["content"] or (tool, status) == ("primary", 429)
