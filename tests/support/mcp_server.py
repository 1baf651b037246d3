"""An upstream MCP server built on the official SDK. Usage: python mcp_server.py DIRECTORY [PORT [legacy]]

It lists the tools in DIRECTORY/tools.json, two per page, and logs each call to DIRECTORY/calls.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import JSONResponse

DIRECTORY = Path(sys.argv[1])
# For each session id, the `store` arguments of its calls. A stdio process has one session, with an empty id.
STORED = {}
BLOCKS = [
    {"type": "text", "text": "A chart."},
    {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "note://1", "text": "A note."}},
    {"type": "resource_link", "uri": "note://2", "name": "two"},
]


async def list_tools(context, parameters):
    tools = json.loads((DIRECTORY / "tools.json").read_text())
    start = int((parameters and parameters.cursor) or 0)
    pagination = (
        {"nextCursor": str(start + 2)}
        if tools[start + 2 :]
        else {"nextCursor": "2"}
        if (DIRECTORY / "loop").exists()
        else {}
    )
    return {
        "tools": tools[start : start + 2],
        "ttlMs": 0,
        "cacheScope": "private",
        "resultType": "complete",
        **pagination,
    }


async def call_tool(context, parameters):
    with (DIRECTORY / "calls").open("a") as calls:
        print(parameters.name, file=calls)
    result = {"content": []}
    match parameters.name:
        case name if (result_path := DIRECTORY / f"{name}.json").exists():
            result = json.loads(result_path.read_text())
        case "blocks":
            result = {"content": BLOCKS}
        case "structured":
            result["structuredContent"] = {"not": "what the schema says"}
        case "fails":
            result = {"content": [{"type": "text", "text": "No such note."}], "isError": True}
        case "rejects":
            raise MCPError(code=-32602, message="Bad note id.")
        case "breaks":
            raise MCPError(code=-32603, message="Oops.")
        case "crashes":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(1)
        case "hangs":
            await anyio.sleep(60)
        case _:
            headers = dict(context.request.headers) if context.request else {}
            call_details = {"arguments": parameters.arguments, "protocol": context.protocol_version, "pid": os.getpid()}
            session_id = headers.get("mcp-session-id", "")
            stored = STORED.setdefault(session_id, [])
            stored += [value for name, value in (parameters.arguments or {}).items() if name == "store"]
            result["structuredContent"] = call_details | {
                "session_digest": hashlib.sha256(session_id.encode()).hexdigest(),
                "stored": list(stored),
                "headers": headers,
                "environment": dict(os.environ) if not headers else {},
            }
    return result | {"resultType": "complete"}


server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=lambda name: None)


def build_http_application(legacy):
    inner = server.streamable_http_app()

    async def application(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if (DIRECTORY / "locked").exists() and headers:
            await JSONResponse({}, 401)(scope, receive, send)
        elif legacy and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            rejection = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No session."}}
            await JSONResponse(rejection, 400)(scope, receive, send)
        else:
            await inner(scope, receive, send)

    return application


async def serve_stdio():
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        uvicorn.run(
            build_http_application(len(sys.argv) > 3), host="127.0.0.1", port=int(sys.argv[2]), log_level="critical"
        )
    else:
        anyio.run(serve_stdio)
