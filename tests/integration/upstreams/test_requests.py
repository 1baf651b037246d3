import gzip
from decimal import Decimal

import pytest

from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse, MockService


def test_arguments_map_to_path_query_or_body(scenario):
    properties = {
        "id": {"type": "string"},
        "flag": {"type": "boolean"},
        "tags": {"type": "array"},
        "big": {"type": "integer"},
    }
    bot = scenario.setup_agent(
        make_read_tool("a", "/r/{id}", properties, ["id"]), make_write_tool("b", "/w/{id}", properties, required=["id"])
    )
    arguments = {"id": "é 1?", "flag": True, "tags": ["x", "y&z"], "big": 12345678901234567891}
    bot.call("a", arguments), bot.call("b", arguments)
    get, post = scenario.service.requests
    assert (get.path, get.query) == (
        "/r/%C3%A9%201%3F",
        {"flag": ["true"], "tags": ["x", "y&z"], "big": ["12345678901234567891"]},
    )
    assert (post.target, post.json) == (
        "/w/%C3%A9%201%3F",
        {"flag": True, "tags": ["x", "y&z"], "big": 12345678901234567891},
    )


def test_resolved_host_address_is_checked(scenario):
    source = {"base_url": scenario.service.url.replace("127.0.0.1", "localhost"), "allow_private_network": False}
    bot = scenario.setup_agent(make_read_tool(), source=source)
    reply = bot.call("get_order")
    assert (get_outcome(reply), "private address" in reply["content"], scenario.service.requests) == (
        "upstream_error",
        True,
        [],
    )


def test_cookies_are_not_shared_between_calls(scenario):
    scenario.service.set_responses("/orders", MockResponse({}, headers={"Set-Cookie": "session=u1"}))
    bot = scenario.setup_agent(
        make_read_tool(), source={"base_url": scenario.service.url.replace("127.0.0.1", "localhost")}
    )
    bot.call("get_order"), bot.call("get_order", subject="u2")
    assert [request.headers.get("cookie") for request in scenario.service.requests] == [None, None]


@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST"])
def test_write_is_not_resent_after_reused_connection_drops(scenario, method):
    scenario.service.set_responses("/refunds", MockResponse({}), MockResponse(disconnect=True), MockResponse({}))
    bot = scenario.setup_agent(make_write_tool(method=method))
    assert [get_outcome(bot.call("refund", {"amount": amount})) for amount in (1, 2)] == ["success", "outcome_unknown"]
    assert len(scenario.service.requests) == 2


def test_read_follows_only_same_origin_redirects(scenario):
    other_service = MockService()
    scenario.service.set_responses("/near", MockResponse(status=302, headers={"Location": "/orders"}))
    scenario.service.set_responses("/far", MockResponse(status=302, headers={"Location": other_service.url}))
    bot = scenario.setup_agent(make_read_tool("near", "/near"), make_read_tool("far", "/far"))
    assert (bot.call("near")["data"], get_outcome(bot.call("far")), other_service.requests) == (
        {"ok": True},
        "upstream_error",
        [],
    )
    other_service.close()


@pytest.mark.parametrize(("status", "outcome"), [(303, "outcome_unknown"), (307, "upstream_error")])
def test_write_does_not_follow_redirects(scenario, status, outcome):
    scenario.service.set_responses("/refunds", MockResponse(status=status, headers={"Location": "/orders"}))
    assert get_outcome(scenario.setup_agent(make_write_tool()).call("refund")) == outcome
    assert len(scenario.service.requests) == 1


@pytest.mark.parametrize(
    ("body", "content_type", "status", "data"),
    [
        ('{"名": 1}'.encode(), "application/json", "success", {"名": 1}),
        ('{"名": 1}'.encode("utf-8-sig"), "application/problem+json", "success", {"名": 1}),
        ('{"名": 1}'.encode("gbk"), "application/json; charset=GBK", "success", {"名": 1}),
        ("café".encode("latin-1"), 'text/plain; charset="ISO-8859-1"', "success", "café"),
        ("日本".encode("utf-16"), "text/plain;charset=utf-16", "success", "日本"),
        ("日本".encode("cp932"), "text/plain; charset=Windows-31J", "success", "日本"),
        (b"a+2AA-b", "text/plain; charset=utf-7", "success", "a+2AA-b"),
        (b"\xff", "image/\xff; charset=utf-8", "success", {"media_type": "image/\\udcff", "size": 1, "base64": "/w=="}),
        (b"{not json", "application/json", "success", "{not json"),
        (b'"a\\u0000b"', "application/json", "success", "a\0b"),
        (b"[" * 5000 + b"]" * 5000, "application/json", "success", "[" * 5000 + "]" * 5000),
        (b"", "application/json", "empty", None),
        (b"[]", "application/json", "empty", []),
        (b"\x89PNG\xff", "image/png", "success", {"media_type": "image/png", "size": 5, "base64": "iVBOR/8="}),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_response_body_is_decoded_by_content_type(scenario, execution_mode, body, content_type, status, data):
    scenario.service.set_responses("/orders", MockResponse(body, headers={"Content-Type": content_type}))
    reply = scenario.setup_agent(make_read_tool(**execution_mode)).call("get_order")
    assert (reply["status"], reply["data"], scenario.get_call_record(reply)["result"]) == (status, data, data)
    assert reply["content"]


def test_long_decimal_in_response_keeps_every_digit(scenario, execution_mode):
    body = b"[12345678901234567.89,0.5]"
    scenario.service.set_responses("/orders", MockResponse(body, headers={"Content-Type": "application/json"}))
    bot = scenario.setup_agent(make_read_tool(**execution_mode))
    response = bot.post("/api/v1/calls", json={"tool": "get_order"})
    record = scenario.get_user_client("anna").get(f"/calls/{response.json()['id']}")
    expected = [Decimal("12345678901234567.89"), Decimal("0.5")]
    assert (response.json(parse_float=Decimal)["data"], record.json(parse_float=Decimal)["result"]) == (expected,) * 2


def test_oversized_compressed_response_is_rejected(scenario):
    bomb = gzip.compress(b"0" * 200_000_000, 1)
    scenario.service.set_responses("/orders", MockResponse(bomb, headers={"Content-Encoding": "gzip"}))
    reply = scenario.setup_agent(make_read_tool()).call("get_order")
    assert ("larger than 8 MiB" in reply["content"], reply["attempts"]) == (True, 1)
