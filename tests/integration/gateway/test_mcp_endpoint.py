import json
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.entry_points import TASKS_CAPABILITY, call_mcp_tool, send_rpc
from tests.support.scenario import AgentClient, make_read_tool, make_write_tool, run_in_thread
from tests.support.service import MockResponse

BUILT_IN = ["toolhub__check_call", "toolhub__read_more", "toolhub__repeat_call"]
CLIENT_DIRECTORY = Path(__file__).parents[3] / "client"


def get_call_metadata(result):
    return result["_meta"]["toolhub/call"]


def get_text(result):
    return result["content"][0]["text"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "bridge"])
def test_official_python_client_lists_and_calls(scenario, mode, transport):
    bot = scenario.setup_agent(make_read_tool(), make_read_tool("hidden"), grants=[{"tools": ["get_order"]}])

    async def list_and_call():
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {bot.token}"}, trust_env=False) as http:
            bridge = StdioServerParameters(
                command=sys.executable,
                args=["-m", "toolhub_client.bridge", scenario.url],
                env={"TOOLHUB_KEY": bot.token, "PYTHONPATH": str(CLIENT_DIRECTORY)},
            )
            client_transport = (
                streamable_http_client(f"{scenario.url}/mcp", http_client=http) if transport == "http" else bridge
            )
            async with Client(client_transport, mode=mode) as client:
                tools, result = await client.list_tools(), await client.call_tool("get_order", {"order_id": "A1"})
                assert "never invent" in client.instructions
                return client.protocol_version, [tool.name for tool in tools.tools], result.content[0].text

    version = "2026-07-28" if mode == "auto" else "2025-11-25"
    assert run_in_thread(anyio.run, list_and_call) == (version, ["get_order", *BUILT_IN], '{"ok":true}')


def test_official_typescript_client_lists_and_calls(scenario, node_modules):
    script = """
        import { Client } from "@modelcontextprotocol/sdk/client/index.js";
        import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
        const [url, key] = process.argv.slice(1), client = new Client({ name: "test", version: "1" });
        const requestInit = { headers: { Authorization: `Bearer ${key}` } };
        await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
        const { tools } = await client.listTools();
        console.log((await client.callTool({ name: tools[0].name, arguments: {} })).content[0].text);
        await client.close();
    """
    command = [
        "node",
        "--input-type=module",
        "-e",
        script,
        f"{scenario.url}/mcp",
        scenario.setup_agent(make_read_tool()).token,
    ]
    assert json.loads(subprocess.check_output(command, cwd=node_modules.parent)) == {"ok": True}


def test_held_call_reports_pending_and_supports_follow_up(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"), make_write_tool("plain"))
    held = call_mcp_tool(bot, "refund", {"amount": 1}, meta={"toolhub/request": "My money, please."})
    assert held["isError"]
    assert "Nothing has run yet" in get_text(held)
    assert BUILT_IN[0] in get_text(held)
    assert scenario.get_call_record(get_call_metadata(held))["request"] == "My money, please."
    scenario.post_decision(get_call_metadata(held))
    assert get_text(call_mcp_tool(bot, BUILT_IN[0], {"id": get_call_metadata(held)["id"]})) == '{"ok":true}'
    assert call_mcp_tool(bot, BUILT_IN[0], {"id": get_call_metadata(held)["id"]}, headers={"Toolhub-Subject": "u2"})[
        "isError"
    ]

    first, second = (call_mcp_tool(bot, "plain", {"amount": 2}) for _ in range(2))
    assert (BUILT_IN[2] in get_text(second), len(scenario.service.requests)) == (True, 2)
    assert not call_mcp_tool(bot, BUILT_IN[2], {"id": get_call_metadata(first)["id"]})["isError"]
    assert len(scenario.service.requests) == 3


def test_task_capable_client_receives_task(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    first, second = (
        call_mcp_tool(bot, "refund", {"amount": amount}, capabilities=TASKS_CAPABILITY) for amount in (1, 2)
    )

    def send_task_request(method, task, **options):
        return send_rpc(bot, method, {"taskId": task["taskId"]}, **{"capabilities": TASKS_CAPABILITY} | options)

    assert (first["resultType"], send_task_request("tasks/get", first)["result"]["status"]) == ("task", "working")
    assert send_task_request("tasks/get", first, capabilities={})["error"]["code"] == -32021
    assert send_task_request("tasks/get", first, headers={"Toolhub-Subject": "u2"})["error"]["code"] == -32602
    scenario.post_decision({"id": first["taskId"]})
    bot.result({"id": first["taskId"]})
    assert get_text(send_task_request("tasks/get", first)["result"]["result"]) == '{"ok":true}'
    send_task_request("tasks/cancel", second)
    assert (send_task_request("tasks/get", second)["result"]["status"], len(scenario.service.requests)) == (
        "cancelled",
        1,
    )


def test_invalid_arguments_and_headers_are_recorded(scenario):
    bot = scenario.setup_agent(make_write_tool())
    duplicate_key_result = call_mcp_tool(
        bot, "refund", {"amount": 1}, edit=lambda body: body.replace('"amount": 1', '"amount": 1, "amount": 9')
    )
    results = [
        duplicate_key_result,
        call_mcp_tool(bot, "refund", [1]),
        call_mcp_tool(bot, "refund", headers={"Toolhub-Subject-Attributes": "["}),
    ]
    assert [scenario.get_call_record(get_call_metadata(result))["error_code"] for result in results] == [
        "invalid_arguments"
    ] * 3
    assert scenario.service.requests == []


def test_endpoint_requires_agent_key_and_known_origin(scenario):
    bot = scenario.setup_agent(make_read_tool())
    assert send_rpc(AgentClient(scenario.url, "tha_wrong"), "tools/list")["status"] == 401
    assert send_rpc(AgentClient(scenario.url, scenario.get_user_client("ada").token), "tools/list")["status"] == 401
    assert send_rpc(bot, "tools/list", headers={"Origin": "https://elsewhere.example"})["status"] == 403
    assert send_rpc(bot, "tools/list", headers={"Origin": scenario.url})["result"]["cacheScope"] == "private"
    assert send_rpc(bot, "tools/list", {"cursor": "x"})["error"]["code"] == -32602


def test_tool_list_reflects_changes_and_caller_roles(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool())

    def list_tool_names(**options):
        return [tool["name"] for tool in send_rpc(bot, "tools/list", **options)["result"]["tools"]][: -len(BUILT_IN)]

    assert [list_tool_names(), list_tool_names(), list_tool_names(headers={"Toolhub-Roles": "other"})] == [
        ["get_order", "refund"]
    ] * 2 + [[]]
    scenario.apply_config(roles=[{"name": "support", "grants": [{"tools": ["refund"]}]}])
    assert list_tool_names() == ["refund"]


def test_content_blocks_pass_through_and_contract_applies(scenario, notes):
    scenario.service.set_responses("/logo", MockResponse(b"\x89PNG", headers={"Content-Type": "image/png"}))
    scenario.apply_config(sources=[notes.build_source()])
    scenario.import_document(None, "notes")
    scenario.apply_config(tools=[{"name": "notes__find", "result": {"fields": ["pid"]}}])
    bot = scenario.setup_agent(make_read_tool("logo", "/logo"))
    assert call_mcp_tool(bot, "notes__blocks")["content"] == bot.call("notes__blocks")["data"]["content"]
    assert call_mcp_tool(bot, "notes__structured")["structuredContent"] == {"not": "what the schema says"}
    assert "headers" not in str(call_mcp_tool(bot, "notes__find"))
    assert call_mcp_tool(bot, "logo")["content"][1] == {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
