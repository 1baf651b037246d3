import pytest

from tests.support.entry_points import SUBJECT_HEADERS, VENDORS, call_mcp_tool, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

ARGUMENTS = {"order_id": "milk"}


def test_replayed_write_says_nothing_ran_at_every_entry_point(scenario):
    bot = scenario.setup_agent(make_write_tool())
    first, replay = bot.call("refund", ARGUMENTS), bot.call("refund", ARGUMENTS)
    route, built_in = f"POST /api/v1/calls/{first['id']}/repeat", f'toolhub__repeat_call {{"id": "{first["id"]}"}}'
    rest_texts = [
        replay["content"],
        *(str(post_turn(bot, ("refund", ARGUMENTS), vendor=v)["messages"]) for v in VENDORS),
    ]
    assert all("Nothing ran now" in text and route in text and first["content"] in text for text in rest_texts)
    for text in (
        call_mcp_tool(bot, "refund", ARGUMENTS)["content"][0]["text"],
        post_turn(bot, ("refund", ARGUMENTS), built_ins=True)["messages"][0]["content"],
    ):
        assert text.startswith("Nothing ran now") and built_in in text and "POST" not in text
    assert (bot.result(first)["content"], len(scenario.service.requests)) == (first["content"], 1)

    repeated, replayed_repeat = (bot.follow_up(first, "repeat") for _ in range(2))
    assert repeated["content"] == first["content"]
    assert f"/calls/{repeated['id']}/repeat" in replayed_repeat["content"]
    assert len(scenario.service.requests) == 2


def test_replayed_pending_write_offers_no_repeat(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    bot.call("refund", ARGUMENTS)
    content = bot.call("refund", ARGUMENTS)["content"]
    assert content.startswith("Nothing ran now") and "/repeat" not in content


@pytest.mark.parametrize("message_source", ["same call", "other call", "posted request"])
def test_write_after_new_user_message_is_duplicate(scenario, message_source):
    bot = scenario.setup_agent(make_write_tool(), make_read_tool())
    bot.call("refund", ARGUMENTS, conversation="c", request="Add milk.")
    bot.call("get_order", conversation="c", request="Add milk.")
    bot.call("get_order", conversation="other", request="Hello.")
    assert bot.call("refund", ARGUMENTS, conversation="c", request="Add milk.")["replayed"]
    if message_source == "other call":
        bot.call("get_order", conversation="c", request="One more.")
    elif message_source == "posted request":
        bot.post("/api/v1/conversations/c/requests", json={"request": "Add milk."}, headers=SUBJECT_HEADERS)
    second = bot.call(
        "refund", ARGUMENTS, conversation="c", request="One more." if message_source == "same call" else None
    )
    assert (get_outcome(second), len(scenario.service.get_requests("/refunds"))) == ("duplicate", 1)
    assert (get_outcome(bot.follow_up(second, "repeat")), len(scenario.service.get_requests("/refunds"))) == (
        "success",
        2,
    )


def test_transport_retry_reports_write_as_run_once(scenario):
    scenario.service.set_responses("/refunds", MockResponse({"added": 1}))
    bot, request_id = scenario.setup_agent(make_write_tool()), {"Toolhub-Request-Id": "r1"}
    first, retry = (bot.call("refund", ARGUMENTS, headers=request_id) for _ in range(2))
    assert retry == first | {"replayed": True}
    repeats = [bot.post(f"/api/v1/calls/{first['id']}/repeat", headers={"Toolhub-Request-Id": "r2"}) for _ in range(2)]
    assert [repeat.json()["content"] for repeat in repeats] == [first["content"]] * 2
    keyed, keyed_retry = (bot.call("refund", {"amount": 1}, key="k") for _ in range(2))
    assert "Nothing ran a second time" in keyed_retry["content"] and keyed["content"] in keyed_retry["content"]
    assert len(scenario.service.requests) == 3
