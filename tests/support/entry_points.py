"""Helpers that call the MCP endpoint, and the turns endpoint in each vendor's format."""

import json

from toolhub.gateway.vendors.registry import VENDOR_FORMATS

MCP_VERSION = "2026-07-28"
TASKS_CAPABILITY = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
VENDORS = tuple(VENDOR_FORMATS)
SUBJECT_HEADERS = {"Toolhub-Subject": "u1"}


def send_rpc(bot, method, params=None, *, capabilities=None, meta=None, headers=SUBJECT_HEADERS, edit=str):
    params = params or {}
    meta = {
        "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        **(meta or {}),
    }
    name = params.get("name") or params.get("taskId")
    routing_headers = {
        "MCP-Protocol-Version": MCP_VERSION,
        "Mcp-Method": method,
        **({"Mcp-Name": name} if name else {}),
    }
    content_headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}})
    return bot.post("/mcp", content=edit(body), headers=content_headers | routing_headers | headers).json()


def call_mcp_tool(bot, tool, arguments=None, **options):
    reply = send_rpc(bot, "tools/call", {"name": tool, "arguments": arguments or {}}, **options)
    return reply.get("result") or reply


def build_vendor_message(vendor, calls):
    indexed_calls = [(f"c{index}", name, arguments) for index, (name, arguments) in enumerate(calls)]
    if vendor == "openai":
        functions = [
            (id, {"name": name, "arguments": json.dumps(call_arguments)}) for id, name, call_arguments in indexed_calls
        ]
        tool_calls = [{"id": id, "type": "function", "function": function} for id, function in functions]
        return {"role": "assistant", "content": None, "tool_calls": tool_calls}
    if vendor == "openai-responses":
        return [{"type": "reasoning", "id": "r", "summary": []}] + [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(call_arguments)}
            for id, name, call_arguments in indexed_calls
        ]
    if vendor == "anthropic":
        blocks = [
            {"type": "tool_use", "id": id, "name": name, "input": call_arguments}
            for id, name, call_arguments in indexed_calls
        ]
        return {"role": "assistant", "content": [{"type": "text", "text": "One moment."}, *blocks]}
    return {
        "role": "model",
        "parts": [
            {"functionCall": {"name": name, "args": call_arguments}} for _id, name, call_arguments in indexed_calls
        ],
    }


def post_turn(bot, *calls, vendor="openai", headers=SUBJECT_HEADERS, **body):
    body = {"format": vendor, "message": build_vendor_message(vendor, calls), **body}
    return bot.post("/api/v1/turns", json=body, headers=headers).raise_for_status().json()
