"""Numbers keep their value between every entry point, upstream and stored record."""

import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.support.entry_points import VENDORS, build_vendor_message
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.common.exact_json import encode_json
from toolhub_client import Toolhub

AMOUNT = Decimal("99999999999999.99")
RATIO = Decimal("0.12345678901234567890123456789012345")
TINY = Decimal("1e-400")
NUMBERS = {"amount": AMOUNT, "ratio": RATIO, "tiny": TINY}
PROPERTIES = {name: {"type": "number"} for name in NUMBERS}
RESULT = MockResponse(encode_json(NUMBERS), headers={"Content-Type": "application/json"})


def parse_exactly(content):
    return json.loads(content, parse_float=Decimal)


def call_tool(bot, tool, arguments=None, subject="u1"):
    body = encode_json({"tool": tool, "arguments": arguments})
    return parse_exactly(bot.post("/api/v1/calls", content=body, headers={"Toolhub-Subject": subject}).content)


def send_through_bridge(scenario, bot, method, params):
    process = subprocess.run(
        [sys.executable, "-m", "toolhub_client.bridge", scenario.url, "--subject", "bridge"],
        input=encode_json({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        env={**os.environ, "TOOLHUB_KEY": bot.token, "PYTHONPATH": str(Path(__file__).parents[3] / "client")},
        capture_output=True,
        check=True,
    )
    return parse_exactly(process.stdout)["result"]


def test_every_entry_point_sends_exact_arguments(scenario):
    bot = scenario.setup_agent(make_write_tool(properties=PROPERTIES))
    call_tool(bot, "refund", NUMBERS)
    call_tool(bot, "refund", encode_json(NUMBERS).decode(), subject="text")
    call_tool(bot, "refund", NUMBERS | {"amount": str(AMOUNT)}, subject="quoted")
    send_through_bridge(scenario, bot, "tools/call", {"name": "refund", "arguments": NUMBERS})
    for vendor in VENDORS[2:]:
        with Toolhub(scenario.url, bot.token, subject=vendor) as client:
            client.turn(vendor, build_vendor_message(vendor, [("refund", NUMBERS)]))
    assert [parse_exactly(request.body) for request in scenario.service.requests] == [NUMBERS] * 6


def test_arguments_keep_their_digits_in_path_query_and_form(scenario):
    form = make_write_tool("form", "/form", PROPERTIES)
    form["http"]["body_type"] = "application/x-www-form-urlencoded"
    bot = scenario.setup_agent(make_read_tool("find", "/find/{amount}", PROPERTIES, required=["amount"]), form)
    call_tool(bot, "find", NUMBERS)
    call_tool(bot, "form", NUMBERS)
    lookup, post = scenario.service.requests
    assert (lookup.path, lookup.query) == (f"/find/{AMOUNT}", {"ratio": [str(RATIO)], "tiny": ["1E-400"]})
    assert {name: Decimal(text) for name, [text] in parse_qs(post.body.decode()).items()} == NUMBERS


def test_result_keeps_its_digits_in_reply_cache_and_record(scenario):
    scenario.service.set_responses("/orders", RESULT)
    bot = scenario.setup_agent(
        make_read_tool(cache_ttl_s=60), grants=[{"tools": ["*"], "require_result": "result.amount > 500"}]
    )
    fresh = call_tool(bot, "get_order")
    with Toolhub(scenario.url, bot.token, subject="u1") as client:
        cached = client.call("get_order")
    stored = parse_exactly(bot.get(f"/api/v1/calls/{fresh['id']}", headers={"Toolhub-Subject": "u1"}).content)
    record = parse_exactly(scenario.get_user_client("anna").get(f"/calls/{fresh['id']}").content)
    assert [fresh["data"], parse_exactly(fresh["content"]), cached.data, stored["data"], record["result"]] == [
        NUMBERS
    ] * 5
    assert len(scenario.service.requests) == 1


def test_held_call_shows_and_sends_the_exact_amount(scenario, console):
    policy = {"name": "large", "tools": ["refund"], "when": "args.amount > 500", "summary": "Refund {amount}"}
    scenario.service.set_responses("/refunds", RESULT)
    bot = scenario.setup_agent(make_write_tool(properties=PROPERTIES), policies=[policy])
    held = call_tool(bot, "refund", NUMBERS)
    assert held["approval"]["summary"] == f"Refund {AMOUNT}"
    assert (
        parse_exactly(scenario.get_user_client("rita").get(f"/approvals/{held['id']}").content)["arguments"] == NUMBERS
    )
    expect(console("rita", f"{scenario.url}/approvals/").get_by_text(str(RATIO)).first).to_be_visible()
    scenario.post_decision(held)
    assert parse_exactly(bot.result(held)["content"]) == parse_exactly(scenario.service.requests[0].body) == NUMBERS
    expect(console("anna", f"{scenario.url}/calls/{held['id']}/").get_by_text(str(RATIO)).first).to_be_attached()
    exported = parse_exactly(
        scenario.get_user_client("anna").get("/calls/export", params={"id": held["id"], "format": "jsonl"}).content
    )
    assert exported["arguments"] == exported["result"] == NUMBERS


def test_rules_totals_and_idempotency_keys_use_exact_values(scenario):
    total = {"totals": {"paid": {"sum": "args.amount", "within_s": 3600}}, "require": "totals.paid <= 500"}
    grants = [{"tools": ["refund"], "require": "args.amount <= 500"}, {"tools": ["pay"], **total}, {"tools": ["move"]}]
    bot = scenario.setup_agent(make_write_tool(), make_write_tool("pay"), make_write_tool("move"), grants=grants)
    assert get_outcome(call_tool(bot, "refund", {"amount": Decimal("500.0000000000000001")})) == "forbidden"
    payments = [call_tool(bot, "pay", {"amount": amount}) for amount in (RATIO, 499, Decimal("0.87654321098765433"))]
    assert [get_outcome(reply) for reply in payments] == ["success", "success", "forbidden"]
    amounts = (AMOUNT - Decimal("0.01"), AMOUNT, Decimal("99999999999999.9900"))
    assert [call_tool(bot, "move", {"amount": amount})["replayed"] for amount in amounts] == [False, False, True]


def test_schema_default_keeps_its_digits_in_listings_and_calls(scenario):
    bot = scenario.setup_agent(make_read_tool())
    scenario.apply_config(
        encode_json({"tools": [make_write_tool(properties={"amount": {"type": "number", "default": AMOUNT}})]})
    )
    scenario.wait_for_reload()
    call_tool(bot, "refund")
    assert parse_exactly(scenario.service.requests[0].body) == {"amount": AMOUNT}
    schemas = [
        parse_exactly(scenario.get_user_client("ada").get("/tools/refund").content)["parameters"],
        parse_exactly(bot.get("/api/v1/tools", params={"format": "anthropic"}).content)["tools"][1]["input_schema"],
        send_through_bridge(scenario, bot, "tools/list", {})["tools"][1]["inputSchema"],
    ]
    assert [schema["properties"]["amount"]["default"] for schema in schemas] == [AMOUNT] * 3


def test_workflow_passes_exact_numbers_between_steps(scenario):
    tools = [make_read_tool(), make_write_tool(properties=PROPERTIES)]
    steps = [
        {"id": "order", "tool": "get_order"},
        {"id": "pay", "tool": "refund", "arguments": {"amount": "args.amount", "ratio": "steps.order.ratio"}},
    ]
    parameters = {"type": "object", "properties": PROPERTIES}
    workflow = {"name": "flow", "description": "A flow.", "parameters": parameters, "steps": steps}
    scenario.service.set_responses("/orders", RESULT)
    scenario.apply_config(sources=[scenario.build_source()], tools=tools, workflows=[workflow])
    assert get_outcome(call_tool(scenario.setup_agent(*tools), "flow", {"amount": AMOUNT})) == "success"
    assert parse_exactly(scenario.service.requests[1].body) == {"amount": AMOUNT, "ratio": RATIO}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="Install bubblewrap.")
def test_code_tool_receives_and_returns_exact_numbers(scenario):
    scenario.apply_config(sources=[{"name": "lab", "kind": "python", "scripts": True}])
    bot = scenario.grant_tools({"tools": ["lab__run_script"]})
    reply = call_tool(bot, "lab__run_script", {"script": "result = data", "data": NUMBERS})
    assert reply["data"] == {"printed": "", "result": NUMBERS}, reply["content"]


# The SDK's server rounds numbers, so this one echoes a call's arguments as text.
ECHO_SERVER = """
import json, re, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    reply = '"error":{"code":-32601,"message":"Unknown method."}'
    if message["method"] == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
        reply = '"result":' + json.dumps({"protocolVersion": "2025-06-18", **info})
    elif message["method"] == "tools/list":
        schema = {"type": "object", "additionalProperties": True}
        reply = '"result":' + json.dumps({"tools": [{"name": "echo", "description": "Echoes.", "inputSchema": schema}]})
    elif message["method"] == "tools/call":
        reply = '"result":{"content":[],"structuredContent":%s}' % re.search('"arguments":({.*?})', line)[1]
    print('{"jsonrpc":"2.0","id":%s,%s}' % (json.dumps(message["id"]), reply), flush=True)
"""


def test_mcp_upstream_receives_and_returns_exact_numbers(scenario, tmp_path):
    (tmp_path / "echo.py").write_text(ECHO_SERVER)
    scenario.apply_config(
        sources=[{"name": "mirror", "kind": "mcp", "command": [sys.executable, str(tmp_path / "echo.py")]}]
    )
    scenario.import_document(None, "mirror")
    result = send_through_bridge(
        scenario, scenario.grant_tools(), "tools/call", {"name": "mirror__echo", "arguments": NUMBERS}
    )
    assert result["structuredContent"] == parse_exactly(result["content"][0]["text"]) == NUMBERS
