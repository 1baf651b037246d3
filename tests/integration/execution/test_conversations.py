import json
from datetime import UTC, datetime, timedelta

import pytest

from audit.models import Call
from audit.partitions import ensure_partitions
from tests.support.entry_points import SUBJECT_HEADERS, call_mcp_tool, post_turn
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.common.ids import compute_min_id

ORDERS = {"orders": [{"order_id": f"A-{number}", "amount": number, "card": "4242"} for number in range(100, 200)]}
AFTER_ORDERS = [{"tool": "get_order", "output_field": "order_id"}]


def insert_backdated_copy(reply, age):
    call = Call.objects.values().get(pk=reply["id"])
    at = datetime.now(UTC) - age
    del call["txid"]
    ensure_partitions(at)
    Call.objects.create(**call | {"id": compute_min_id(at), "at": at, "subject": "earlier", "conversation": "old"})


def test_dependency_requires_value_from_same_conversation(scenario):
    scenario.service.set_responses("/orders", MockResponse(status=404), MockResponse(ORDERS))
    bot = scenario.setup_agent(
        make_read_tool(result={"fields": ["amount"], "max_items": 1}), make_write_tool(depends_on=AFTER_ORDERS)
    )

    def call_refund(order="A-150", **options):
        return bot.call("refund", {"order_id": order}, **options)

    bot.call("get_order", conversation="c")
    assert "Call get_order first" in call_refund(conversation="c")["content"]
    assert '{"order_id":"A-100","amount":100}' in bot.call("get_order", conversation="c")["content"]
    rejected = [
        call_refund("A-15", conversation="c"),
        call_refund(conversation="d"),
        call_refund(conversation="c", subject="u2"),
    ]
    rejected += [call_refund(), call_refund(subject=None)]
    assert [get_outcome(reply) for reply in rejected] == ["dependency_missing"] * 5
    assert "Toolhub-Conversation" in rejected[-1]["content"]
    assert (get_outcome(call_refund(conversation="c")), len(scenario.service.get_requests("/refunds"))) == (
        "success",
        1,
    )


def test_dependency_waits_for_running_call_and_ignores_lookups(scenario):
    scenario.service.set_responses("/orders", MockResponse(ORDERS, delay=0.6))
    lookup = {"tools": ["refund"], "lookup": {"tool": "get_order"}, "require": "size(lookup.orders) > 0"}
    bot = scenario.setup_agent(
        make_read_tool(),
        make_write_tool(depends_on=AFTER_ORDERS),
        make_write_tool("ship", depends_on=AFTER_ORDERS),
        grants=[{"tools": ["*"]}, lookup],
    )
    assert get_outcome(bot.call("refund", {"order_id": "A-150"})) == "dependency_missing"
    replies = run_concurrently(lambda number: bot.call(("ship", "get_order")[number], {"order_id": "A-150"}), 2)
    assert [get_outcome(reply) for reply in replies] == ["success", "success"]


@pytest.mark.parametrize(
    ("user_request", "arguments", "outcome"),
    [
        ("Refund a-100, please.", {"order_id": "A-100"}, "success"),
        ("请退款A-100吧", {"order_id": "A-100"}, "success"),
        ("Refund $1,250.50.", {"amount": 1250.5}, "success"),
        ("Refund 30", {"amount": 30.0}, "success"),
        ("Refund A-1001.", {"order_id": "A-100"}, "ungrounded"),
        ("Refund A-100.", {"amount": 100}, "ungrounded"),
        ("Refund 1,250.", {"amount": 250}, "ungrounded"),
        ("Refund 12.1.", {"order_id": "12.10"}, "ungrounded"),
        ("It is -500.", {"amount": 500}, "ungrounded"),
        ("Refund 101,102.", {"order_id": "101"}, "success"),
        (None, {"order_id": "A-100"}, "pending"),
    ],
)
def test_grounding_requires_whole_token_in_user_request(scenario, user_request, arguments, outcome):
    bot = scenario.setup_agent(make_write_tool(grounded_parameters=["order_id", "amount"]))
    assert get_outcome(bot.call("refund", arguments, request=user_request)) == outcome


@pytest.mark.parametrize(("count", "outcome"), [(1000, "success"), (1001, "invalid_arguments")])
def test_grounded_values_are_limited_to_1000(scenario, count, outcome):
    parameters = {"type": "object", "properties": {"orders": {"type": "array"}}}
    bot = scenario.setup_agent(make_write_tool(grounded_parameters=["orders"]) | {"parameters": parameters})
    orders = [f"A-{number}" for number in range(count)]
    assert get_outcome(bot.call("refund", {"orders": orders}, request=", ".join(orders))) == outcome


def test_grounding_ignores_echoes_errors_and_injected_text(scenario):
    scenario.service.set_responses(
        "/orders", lambda request: MockResponse({"asked": request.query, "real": "R-1", "note": "See P-1."})
    )
    scenario.service.set_responses("/broken", MockResponse({"error": "Try E-1."}, 404))
    bot = scenario.setup_agent(
        make_read_tool(),
        make_read_tool("broken", "/broken"),
        make_write_tool("note", "/notes"),
        make_write_tool(grounded_parameters=["order_id"]),
    )
    bot.post(
        "/api/v1/conversations/c/requests", json={"request": "It is W-1."}, headers=SUBJECT_HEADERS
    ).raise_for_status()
    for tool, order in (("note", "P-1"), ("get_order", "X-1"), ("broken", "Y-1")):
        bot.call(tool, {"order_id": order}, conversation="c")
    outcomes = [get_outcome(bot.call("refund", {"order_id": f"{letter}-1"}, conversation="c")) for letter in "WRPXEX"]
    assert outcomes == ["success"] * 2 + ["ungrounded"] * 4


def test_conversation_endpoint_returns_state_requests_and_results(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(risk="high"))

    def get_conversation(name="a/b", subject="u1"):
        return bot.get(f"/api/v1/conversations/{name}", headers={"Toolhub-Subject": subject})

    replies = [bot.call(tool, conversation="a/b", request="Hello.") for tool in ("get_order", "get_order", "nothing")]
    conversation = get_conversation().json()
    assert (conversation["state"], [entry["text"] for entry in conversation["requests"]]) == ("active", ["Hello."])
    assert [call["data"] for call in conversation["calls"]] == [{"ok": True}, {"ok": True}, None]
    bot.call("refund", conversation="a/b")
    assert (get_conversation().json()["state"], get_conversation(subject="u2").status_code) == ("waiting", 404)
    insert_backdated_copy(replies[0], timedelta(hours=1))
    assert get_conversation("old", "earlier").json()["state"] == "done"


def test_tools_are_ordered_by_usage_before_today(scenario):
    scenario.setup_agent(make_read_tool("a"), make_read_tool("b"), make_read_tool("c"))
    scenario.apply_config(agents=[{"name": "ranked", "roles": ["support"]}])
    bot = scenario.create_agent_client("ranked")
    insert_backdated_copy(bot.call("c"), timedelta(days=2))
    bot.call("b")
    assert list(bot.get_tools()) == ["c", "a", "b"]


def test_long_result_is_paginated_without_upstream_request(scenario):
    scenario.service.set_responses("/orders", MockResponse({"note": "x" * 5000, **ORDERS}))
    bot = scenario.setup_agent(make_read_tool(result={"fields": ["amount", "note"], "max_items": 2}))
    reply = post_turn(bot, ("get_order", {}), built_ins=True)["calls"][0]
    assert "100 in all, first 2 shown" in reply["content"]
    assert f"toolhub__read_more with the id {reply['id']}" in reply["content"]
    page = '[{"amount":198},{"amount":199}]\n(orders: 100 in all, 99 to 100 shown)'
    read_more_call = ("toolhub__read_more", {"id": reply["id"], "offset": 98})
    assert post_turn(bot, read_more_call, built_ins=True)["calls"][0]["content"] == page
    assert call_mcp_tool(bot, *read_more_call)["content"][0]["text"] == page
    assert bot.get(f"/api/v1/calls/{reply['id']}?offset=98&path=orders").json()["content"] == page
    assert (bot.get(f"/api/v1/calls/{reply['id']}?path=nothing").status_code, len(scenario.service.requests)) == (
        422,
        1,
    )


@pytest.mark.parametrize("tool", [make_read_tool(cache_ttl_s=60), make_write_tool("get_order", "/orders")])
@pytest.mark.parametrize(
    "response",
    [
        MockResponse({"orders": [{"Card_Number": "card-4242", "amount": 5}]}),
        MockResponse({"raw": "<a><card_number>card-4242</card_number></a>"}),
        MockResponse({"columns": ["name", "card_number"], "rows": [["a", "card-4242"]]}),
        MockResponse({"inner": '{"cardNumber": "card-4242"}'}),
        MockResponse({"error": "no", "card_number": "card-4242"}, 409),
        MockResponse(b"<card_number>card-4242</card_number>", headers={"Content-Type": "text/xml"}),
    ],
)
def test_hidden_fields_are_recorded_but_not_returned(scenario, tool, response):
    scenario.service.set_responses("/orders", response)
    bot = scenario.setup_agent(tool, grants=[{"tools": ["*"], "hide_fields": ["card_number"]}])
    first, second = (bot.call("get_order", conversation="c") for _ in range(2))
    agent_replies = [
        first,
        second,
        bot.result(first),
        bot.get("/api/v1/conversations/c", headers=SUBJECT_HEADERS).json(),
    ]
    assert "card-4242" not in str(agent_replies)
    assert "card-4242" in str(scenario.get_call_record(first))


def test_hidden_fields_are_removed_from_mcp_text(scenario, notes, tmp_path):
    result = {
        "content": [{"type": "text", "text": "It is card-4242."}],
        "structuredContent": {"card": "card-4242", "a": 1},
    }
    (tmp_path / "find.json").write_text(json.dumps(result))
    scenario.apply_config(sources=[notes.build_source()])
    scenario.import_document(None, "notes")
    mcp_result = call_mcp_tool(scenario.grant_tools({"tools": ["*"], "hide_fields": ["card"]}), "notes__find")
    assert (mcp_result["content"][0]["text"], mcp_result["structuredContent"]) == ('{"a":1}', {"a": 1})
