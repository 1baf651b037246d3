from datetime import UTC, datetime, timedelta

import pytest

from tests.support.entry_points import SUBJECT_HEADERS
from tests.support.history import build_call_record, store_records
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.models import Agent
from toolhub.execution.models import UserRequest
from toolhub.execution.storage.history import MAX_SCANNED_ROWS


def add_filler_calls(conversation, count=300, age=timedelta(), **metadata):
    at = datetime.now(UTC) - age
    records = [
        build_call_record(at, "get_order", subject="u1", conversation=conversation or "", **metadata)
        for _ in range(count)
    ]
    agent_id = Agent.objects.get(name="bot").pk
    for record in records:
        record.metadata.agent_id, record.payload.data = agent_id, {"order_id": "F-1"}
    return store_records(records)


@pytest.mark.parametrize("conversation", ["c", None], ids=["named", "implicit"])
def test_checks_scan_entire_long_conversation(scenario, conversation):
    scenario.service.set_responses(
        "/orders", MockResponse({"order_id": "R-1", "padding": "x" * 40_000}), MockResponse({"order_id": "P-1"})
    )
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool("note", "/notes"),
        make_write_tool(grounded_parameters=["order_id"]),
        make_write_tool("ship", "/ship", depends_on=[{"tool": "get_order", "output_field": "order_id"}]),
    )

    def call_tool(tool, order_id, **options):
        return get_outcome(bot.call(tool, {"order_id": order_id}, conversation=conversation, **options))

    call_tool("get_order", "1", request="It is W-1.")
    call_tool("note", "P-1")
    add_filler_calls(conversation)
    call_tool("get_order", "2")
    outcomes = [call_tool("refund", order_id) for order_id in ("W-1", "R-1", "P-1", "X-1")]
    assert outcomes == ["success", "success", "ungrounded", "ungrounded"]
    assert [call_tool("ship", order_id) for order_id in ("R-1", "X-1")] == ["success", "dependency_missing"]


def test_implicit_conversation_ends_at_an_idle_gap(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(grounded_parameters=["order_id"]))
    add_filler_calls(None, 30, timedelta(minutes=60))
    add_filler_calls(None, 30, timedelta(minutes=20), code="upstream_error")
    assert get_outcome(bot.call("refund", {"order_id": "F-1"}, request="Refund it.")) == "ungrounded"
    add_filler_calls(None, 30, timedelta(minutes=40), code="upstream_error")
    assert get_outcome(bot.call("refund", {"order_id": "F-1"}, request="Refund it.")) == "success"


def test_conversation_state_and_requests_cover_every_call(scenario):
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool(risk="high"),
        make_write_tool("ship", "/ship", grounded_parameters=["order_id"]),
    )
    bot.call("refund", conversation="c", request="First.")
    scope = {"agent_id": Agent.objects.get(name="bot").pk, "subject": "u1", "conversation": "c"}
    UserRequest.objects.bulk_create(UserRequest(text=f"It is W-{index}.", **scope) for index in range(250))
    add_filler_calls("c")
    conversation = bot.get("/api/v1/conversations/c", headers=SUBJECT_HEADERS).json()
    assert (conversation["state"], len(conversation["calls"]), len(conversation["requests"])) == ("waiting", 20, 251)
    assert get_outcome(bot.call("ship", {"order_id": "W-0"}, conversation="c")) == "success"


def test_grounding_rejects_beyond_scan_limit(scenario):
    bot = scenario.setup_agent(make_write_tool(grounded_parameters=["order_id"]))
    insert = """
        INSERT INTO execution_userrequest (agent_id, subject, conversation, text)
        SELECT %s, 'u1', 'huge', 'Hello.' FROM generate_series(0, %s)
    """
    scenario.execute_sql(insert, Agent.objects.get(name="bot").pk, MAX_SCANNED_ROWS)
    try:
        reply = bot.call("refund", {"order_id": "A-1"}, conversation="huge")
        assert (get_outcome(reply), "more than 100,000" in reply["content"]) == ("ungrounded", True)
        assert get_outcome(bot.call("refund", {"order_id": "A-1"}, conversation="huge", request="A-1")) == "success"
    finally:
        UserRequest.objects.filter(conversation="huge").delete()


def test_grounded_read_without_user_request_is_held(scenario):
    scenario.service.set_responses("/find", MockResponse({"order_id": "R-1"}))
    bot = scenario.setup_agent(make_read_tool(grounded_parameters=["order_id"]), make_read_tool("find", "/find"))
    held = bot.call("get_order", {"order_id": "X-1"})
    assert (get_outcome(held), scenario.service.requests) == ("pending", [])
    scenario.post_decision(held)
    assert get_outcome(bot.result(held)) == "success"
    bot.call("find")
    assert get_outcome(bot.call("get_order", {"order_id": "R-1"})) == "success"
