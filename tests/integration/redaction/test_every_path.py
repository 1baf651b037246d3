import json
import re

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.harness import wait_until
from tests.support.dumps import dump_backup, dump_valkey
from tests.support.entry_points import SUBJECT_HEADERS, VENDORS, post_turn
from tests.support.history import drain_consumers
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_in_thread
from tests.support.scripted_mcp import ScriptedMcp, build_result
from tests.support.service import MockResponse
from toolhub.common.encryption import decrypt_value
from toolhub.execution.coordination.valkey import get_blocking_client
from toolhub.workflows.models import Run

# Found by a detector, a field and a pattern.
VALUES = EMAIL, STREET, STAFF_ID = "planted.q@example.com", "7 Medlar Row", "EMP-730419"
TEXT = f"Ask {EMAIL} or {STAFF_ID}"
RECORD = {"note": TEXT, "street": STREET, "nested": json.dumps({"street": STREET}), EMAIL: 1}
POLICY = {"detectors": ["email"], "fields": ["street"], "patterns": {"staff_id": "EMP-[0-9]{6}"}}
PROPERTIES = {"note": {"type": "string"}, "street": {"type": "string"}}
ARGUMENTS = {"note": TEXT, "street": STREET}


def configure_tools(scenario, store_payloads):
    service, headers = scenario.service, {"X-Owner": EMAIL}
    service.set_responses("/orders", MockResponse(RECORD, headers=headers))
    service.set_responses("/long", MockResponse([RECORD] * 300))
    service.set_responses("/refused", MockResponse(RECORD, status=400, headers=headers))
    service.set_responses("/down", MockResponse(RECORD, status=500))
    service.set_responses("/refunds", MockResponse(RECORD))
    ScriptedMcp(scenario, "modern").answer_call = lambda request, _http_request: (
        build_result(request, {"content": [{"type": "text", "text": TEXT}], "structuredContent": RECORD})
        if request["params"]["name"] == "find"
        else build_result(request, {"content": [{"type": "text", "text": TEXT}], "isError": True})
    )
    cache = {"cache_ttl_s": 60} if store_payloads == "all" else {}
    mcp_tool = {"source": "srv", "description": "A tool.", "side_effect": "readonly", "parameters": {"type": "object"}}
    tools = [
        make_read_tool(properties=PROPERTIES, result={"headers": ["X-Owner"]}, **cache),
        make_read_tool("long", "/long"),
        make_read_tool("refused", "/refused", result={"headers": ["X-Owner"]}),
        make_read_tool("down", "/down", PROPERTIES, fallback={"tool": "get_order"}),
        make_write_tool(properties=PROPERTIES),
        *(mcp_tool | {"name": name, "mcp": {"name": name}} for name in ("find", "fails")),
    ]
    mcp_source = {"name": "srv", "kind": "mcp", "url": f"{service.url}/mcp", "allow_private_network": True}
    channel = {"name": "hook", "kind": "slack", "url": f"{service.url}/hook", "allow_private_network": True}
    scenario.apply_config(
        sources=[scenario.build_source(), mcp_source],
        tools=[tool | {"store_payloads": store_payloads} for tool in tools],
        channels=[channel | {"events": ["approvals"]}],
        redaction_policies=[{"name": "planted", "tools": ["*"], **POLICY}] if store_payloads == "all" else [],
    )
    return scenario.grant_tools(policies=[{"name": "review", "tools": ["refund"], "summary": "{note} at {street}"}])


async def call_with_mcp_client(url, token):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):
        return [(await client.call_tool(name, {})).model_dump(mode="json") for name in ("get_order", "find", "fails")]


def call_every_entry_point(scenario, bot):
    options = {"conversation": "planted", "request": TEXT}
    names = ("get_order", "get_order", "long", "refused", "down", "find", "fails")
    replies = [bot.call(name, ARGUMENTS if name == "get_order" else {}, **options) for name in names]
    assert list(map(get_outcome, replies)) == [*["success"] * 3, "upstream_error", *["success"] * 2, "upstream_error"]
    page = post_turn(bot, ("toolhub__read_more", {"id": replies[2]["id"], "offset": 10}), built_ins=True)
    assert "Ask" in page["calls"][0]["content"]

    held = bot.call("refund", ARGUMENTS, **options)
    wait_until(lambda: scenario.service.get_requests("/hook"))
    scenario.post_decision(held).raise_for_status()
    step = {"id": "read", "tool": "get_order", "arguments": {"note": f"'{TEXT}'", "street": "args.street"}}
    plan = {"steps": [step], "arguments": ARGUMENTS, "output": "steps.read"}
    finished = [bot.result(held), bot.post("/api/v1/plans", json=plan, headers=SUBJECT_HEADERS).json()]
    assert list(map(get_outcome, finished)) == ["success"] * 2
    return [
        *replies,
        *finished,
        page,
        bot.call("refund", ARGUMENTS, **options),
        bot.call("get_order", {"note": [TEXT]}, **options),
        bot.call("get_order", f'{{"note": "{TEXT}', **options),
        *(post_turn(bot, ("get_order", {}), ("find", {}), vendor=vendor) for vendor in VENDORS),
        *run_in_thread(anyio.run, call_with_mcp_client, scenario.url, bot.token),
    ]


def dump_decrypted_cache():
    client = get_blocking_client()
    return [decrypt_value(client.hget(key, "value")) for key in client.keys("toolhub:cache:*")]


@pytest.mark.parametrize("store_payloads", ["all", "none"])
def test_planted_values_appear_on_no_path(scenario, store_payloads):
    bot = configure_tools(scenario, store_payloads)
    replies = call_every_entry_point(scenario, bot)
    conversation = bot.get("/api/v1/conversations/planted", headers=SUBJECT_HEADERS).raise_for_status().json()
    outputs = {}
    if store_payloads == "all":
        # An approval summary and a conversation's arguments repeat what the caller sent, not a result.
        outputs["replies"] = [
            reply | {"approval": None, "arguments": None} for reply in (*replies, *conversation["calls"])
        ]
        bot.post("/api/v1/tools/search", json={"query": TEXT}).raise_for_status()
        for path in (f"calls/{replies[0]['id']}", "conversations/planted"):
            bot.post(f"/api/v1/{path}/feedback", json={"comment": TEXT}, headers=SUBJECT_HEADERS).raise_for_status()
        assert "[STREET]" in str(dump_decrypted_cache())
    else:
        assert replies[0]["data"] == RECORD
    drain_consumers()
    run = Run.objects.filter(pk=replies[8]["id"])
    wait_until(lambda: not decrypt_value(run.get().encrypted_plan).get("output"), 10)

    admin = scenario.get_user_client("ada")
    outputs |= {
        "database": scenario.dump_database(),
        "plans": decrypt_value(run.get().encrypted_plan),
        "valkey": [dump_valkey(), dump_decrypted_cache()],
        "log": scenario.toolhub.log.read_text(),
        "notifications": [request.body for request in scenario.service.get_requests("/hook")],
        "exports": [admin.get(f"/calls/export?format={name}").raise_for_status().text for name in ("csv", "jsonl")],
        "backup": dump_backup(),
    }
    pattern = re.compile("|".join(map(re.escape, VALUES)), re.IGNORECASE)
    texts = {name: str(output) for name, output in outputs.items()}
    assert [
        (name, text[max(match.start() - 150, 0) : match.end()])
        for name, text in texts.items()
        for match in pattern.finditer(text)
    ] == []
