import jsonschema_rs
import pytest

from tests.support.scenario import AgentClient, get_outcome, make_read_tool, make_write_tool
from toolhub.gateway.listing import PAGE_SIZE


def test_reply_has_documented_fields(scenario, execution_mode):
    reply = scenario.setup_agent(make_read_tool(**execution_mode)).call("get_order")
    assert reply | {"id": ""} == {
        "id": "",
        "tool": "get_order",
        "version": 1,
        "status": "success",
        "data": {"ok": True},
        "content": '{"ok":true}',
        "error": None,
        "approval": None,
        "attempts": 1,
        "replayed": False,
        "cached": False,
        "degraded": False,
        "upstream": {"status": 200, "headers": {}},
    }


@pytest.mark.parametrize("token", [None, "tha_wrong"])
def test_invalid_key_returns_401_problem(scenario, token):
    response = AgentClient(scenario.url, token).post_call("get_order")
    assert (response.status_code, response.json()["status"], response.headers["www-authenticate"]) == (
        401,
        401,
        "Bearer",
    )


def test_invalid_request_returns_problem_and_is_recorded(scenario):
    bot = scenario.setup_agent(make_read_tool())
    valid_body = b'{"tool": "get_order"}'
    cases = [
        (b"{", {}, 400),
        (b"[]", {}, 400),
        (b"\xff", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b'{"tool": "a", "tool": "b"}', {}, 422),
        (b"{}", {}, 422),
        (b'{"tool": 5}', {}, 422),
        (b'{"tool": "get_order", "args": {}}', {}, 422),
        (b'{"tool": "get_order", "\\ud800": 1}', {}, 422),
        (b'{"tool": "get_order", "wait": -1}', {}, 422),
        (b'{"tool": "get_order", "wait": NaN}', {}, 422),
        (b" " * (1024 * 1024 + 1), {}, 413),
        (valid_body, {"Toolhub-Subject": "x" * 257}, 400),
        (valid_body, {"Toolhub-Subject": b"\xff"}, 400),
        (valid_body, [("Toolhub-Subject", "a"), ("Toolhub-Subject", "b")], 400),
        (valid_body, {"Toolhub-Subject-Attributes": '{"id": "admin"}'}, 400),
        (valid_body, {"Toolhub-Subject-Attributes": '{"a": "\\u0000"}'}, 400),
    ]
    for body, headers, status in cases:
        response = bot.post("/api/v1/calls", content=body, headers=headers)
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), body[
            :40
        ]
        assert scenario.get_call_record({"id": response.json()["call_id"]})["status"] == "error"
    assert scenario.service.requests == []


def test_invalid_characters_are_recorded_escaped(scenario):
    bot = scenario.setup_agent(make_read_tool())
    assert scenario.get_call_record(bot.call("a\0\ud800" + "b" * 5000))["tool"].startswith("a\\u0000\\ud800b")
    assert scenario.get_call_record(bot.call("get_order", request="a\0", subject="顾客".encode()))["subject"] == "顾客"


def test_agent_sees_only_own_calls(scenario):
    bot = scenario.setup_agent(make_read_tool())
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    reply, other = bot.call("get_order"), scenario.create_agent_client("other")
    assert bot.result(reply) == reply
    responses = [other.get(f"/api/v1/calls/{reply['id']}"), bot.get("/api/v1/calls/nonsense")]
    responses += [other.post(f"/api/v1/calls/{reply['id']}/{verb}") for verb in ("cancel", "repeat", "confirm")]
    assert [response.status_code for response in responses] == [404] * 5


def test_tool_list_is_paginated(scenario):
    names = [f"{'aZ_'[number % 3]}{number}" for number in range(PAGE_SIZE + 2)]
    bot = scenario.setup_agent(*map(make_read_tool, names))
    first = bot.get("/api/v1/tools").json()
    second = bot.get(first["next"]).json()
    assert ([tool["name"] for tool in first["tools"] + second["tools"]], second["next"]) == (sorted(names), None)


def test_one_openapi_document_covers_both_apis(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    document = AgentClient(scenario.url, None).get("/api/schema").json()
    assert {"/api/v1/calls", "/api/v1/manage/tools/{name}", "/api/v1/manage/approvals/{id}/approve"} <= document[
        "paths"
    ].keys()
    held = bot.call("refund")
    for name, value in (("CallReply", held), ("CallReply", bot.call("missing")), ("ToolSpec", make_write_tool())):
        jsonschema_rs.validate({**document, "$ref": f"#/components/schemas/{name}"}, value)
    assert get_outcome(held) == "pending"


@pytest.mark.parametrize("route", ["calls", "changes", "approvals"])
def test_forged_cursor_returns_404(scenario, route):
    assert scenario.get_user_client("ada").get(f"/{route}?cursor=cD16eg==").status_code == 404
