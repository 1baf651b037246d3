"""A write reaches an MCP server once, and only the response to that request counts as its result."""

from decimal import Decimal

import pytest

from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome
from tests.support.scripted_mcp import SAVED, ScriptedMcp, build_error, build_event_stream, build_result
from tests.support.service import MockResponse
from toolhub.common.exact_json import decode_json

OTHER_REQUEST = {"id": "another request"}
AMBIGUOUS_RESPONSES = {
    "400 with a server error": lambda request: build_error(request, -32000, 400),
    "400 with an internal error": lambda request: build_error(request, -32603, 400),
    "400 with invalid request": lambda request: build_error(request, -32600, 400),
    "400 without a body": lambda request: MockResponse(status=400),
    "404 with an error": lambda request: build_error(request, -32001, 404),
    "404 without a body": lambda request: MockResponse(status=404),
    "409 with an error": lambda request: build_error(request, -32603, 409),
    "200 with an error": lambda request: build_error(request, -32603),
    "500 with invalid params": lambda request: build_error(request, -32602, 500),
    "202": lambda request: MockResponse(status=202),
    "303": lambda request: MockResponse(status=303, headers={"Location": "/mcp?again"}),
    "disconnect": lambda request: MockResponse(disconnect=True),
    "result with another id": lambda request: build_result(OTHER_REQUEST),
    "rejection with another id": lambda request: build_error(OTHER_REQUEST, -32602),
    "event with another id": lambda request: build_event_stream(("", build_result(OTHER_REQUEST).body)),
    "result of tools/list": lambda request: build_result(request, {"tools": []}),
    "task": lambda request: build_result(request, {"resultType": "task", "taskId": "1", **SAVED}),
}


@pytest.mark.parametrize("mode", ["modern", "legacy", "stateful"])
def test_write_with_ambiguous_response_is_sent_once(scenario, mode):
    server = ScriptedMcp(scenario, mode)
    bot = server.connect_agent({"breaker": {"failures": 100}})
    server.answer_call = lambda request, http_request: AMBIGUOUS_RESPONSES[request["params"]["arguments"]["case"]](
        request
    )
    for case in AMBIGUOUS_RESPONSES:
        server.calls.clear()
        # The second call is the agent's own retry.
        codes = [get_outcome(bot.call("save", {"case": case}, wait=30)) for _attempt in range(2)]
        assert (case, codes, len(server.calls)) == (case, ["outcome_unknown"] * 2, 1)


def test_write_ending_session_is_not_resent(scenario):
    server = ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent()
    assert get_outcome(bot.call("save", {"n": 1}, wait=30)) == "success"
    server.answer_call = lambda request, http_request: server.session_ids.clear() or MockResponse(status=404)
    assert (get_outcome(bot.call("save", {"n": 2}, wait=30)), len(server.calls)) == ("outcome_unknown", 2)


@pytest.mark.parametrize("mode", ["modern", "stateful"])
def test_rejected_write_is_sent_once_and_reported_as_error(scenario, mode):
    server = ScriptedMcp(scenario, mode)
    bot = server.connect_agent()
    responses = [
        lambda request, http_request: build_error(request, -32602, 400),
        lambda request, http_request: build_error(request, -32020, 400),
        lambda request, http_request: build_error(request, -32022, 400),
        lambda request, http_request: MockResponse(status=307, headers={"Location": "/mcp?again"}),
        lambda request, http_request: MockResponse(status=401),
        lambda request, http_request: MockResponse(status=429),
    ]
    for index, server.answer_call in enumerate(responses):
        reply = bot.call("save", {"n": index}, wait=30)
        assert (get_outcome(reply), len(server.calls)) == ("upstream_error", index + 1)
        assert "inputSchema" not in str(reply)


def test_header_mismatch_is_corrected_from_the_schema(scenario):
    server = ScriptedMcp(scenario, "modern")
    bot = server.connect_agent()
    server.schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    server.answer_call = lambda request, http_request: (
        build_result(request) if "mcp-param-region" in http_request.headers else build_error(request, -32020, 400)
    )
    assert [bot.call("save", {"region": region}, wait=30)["content"] for region in ("eu", "us")] == ["Saved."] * 2
    assert [http_request.headers.get("mcp-param-region") for http_request in server.calls] == [None, "eu", "us"]


def test_broken_stream_is_resumed_without_posting_again(scenario):
    server = ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent()
    server.answer_call = lambda request, http_request: build_event_stream(("event-1", None))
    server.answer_get = lambda http_request: build_event_stream(
        ("event-2", build_result(OTHER_REQUEST, {"content": []}).body),
        ("event-3", build_result(server.calls[0].json).body),
    )
    assert (bot.call("save", {"n": 1}, wait=30)["content"], len(server.calls)) == ("Saved.", 1)
    assert scenario.service.requests[-1].headers["last-event-id"] == "event-1"
    server.answer_get = lambda http_request: MockResponse(status=404)
    assert (get_outcome(bot.call("save", {"n": 2}, wait=30)), len(server.calls)) == ("outcome_unknown", 2)


def test_redirect_is_resolved_before_a_write_is_sent(scenario):
    server = ScriptedMcp(scenario, "stateful", path="/mcp/")
    scenario.service.set_responses("/mcp", MockResponse(status=307, headers={"Location": "/mcp/?tenant=a"}))
    bot = server.connect_agent(query={"tenant": "a"})
    assert [get_outcome(bot.call(tool, wait=30)) for tool in ("save", "find")] == ["success"] * 2
    assert ([http_request.target for http_request in server.calls], len(scenario.service.get_requests("/mcp"))) == (
        ["/mcp/?tenant=a"] * 2,
        1,
    )


def test_timed_out_write_is_cancelled_and_not_resent(scenario):
    server = ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent({"timeout_ms": 2000})
    server.answer_call = lambda request, http_request: build_result(request, delay=30)
    assert (get_outcome(bot.call("save", wait=30)), len(server.calls)) == ("outcome_unknown", 1)
    wait_until(lambda: "notifications/cancelled" in server.get_methods())
    assert scenario.service.requests[-1].json["params"] == {"requestId": server.calls[0].json["id"]}


def test_revoked_token_is_renewed_after_rejected_handshake(scenario):
    server = ScriptedMcp(scenario, "stateful")
    scenario.service.set_responses(
        "/token", MockResponse({"access_token": "revoked-token"}), MockResponse({"access_token": "renewed-token"})
    )
    scenario.service.set_responses(
        "/mcp",
        lambda http_request: (
            MockResponse(status=401)
            if "revoked" in http_request.headers["authorization"]
            else server.handle_request(http_request)
        ),
    )
    client = {"client_id": "toolhub", "client_secret": "client-secret"}
    bot = server.connect_agent(auth={"type": "oauth2", "token_url": f"{scenario.service.url}/token", **client})
    assert get_outcome(bot.call("save", wait=30)) == "success"
    assert (len(server.calls), len(scenario.service.get_requests("/token"))) == (1, 2)


def test_numbers_keep_their_value_in_both_directions(scenario):
    server = ScriptedMcp(scenario, "modern")
    bot = server.connect_agent()
    server.answer_call = lambda request, http_request: MockResponse(
        b'{"id":"%b","result":{"structuredContent":%b}}' % (request["id"].encode(), http_request.body),
        headers={"Content-Type": "application/json"},
    )
    response = bot.post("/api/v1/calls", content='{"tool":"find","arguments":{"amount":99999999999999.99}}')
    echoed = decode_json(response.content)["data"]["structuredContent"]["params"]["arguments"]
    assert echoed == {"amount": Decimal("99999999999999.99")}
