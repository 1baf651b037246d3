"""A scripted MCP server on the test's loopback service, which counts the effects of its `save` tool."""

import json
import secrets

from tests.support.service import MockResponse

SAVED = {"content": [{"type": "text", "text": "Saved."}]}


def build_result(request, result=SAVED, **options):
    return MockResponse({"jsonrpc": "2.0", "id": request["id"], "result": result}, **options)


def build_error(request, code, status=200):
    return MockResponse({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": "Failed."}}, status)


def build_event_stream(*events):
    """Each event is a pair of an event id and a message."""
    text = "".join(f"id: {name}\nretry: 1\ndata: {json.dumps(data) if data else ''}\n\n" for name, data in events)
    return MockResponse(text.encode(), headers={"Content-Type": "text/event-stream"})


class ScriptedMcp:
    """`mode` is `modern`, `legacy` (a handshake without a session) or `stateful`."""

    def __init__(self, scenario, mode, path="/mcp"):
        self.scenario, self.mode = scenario, mode
        self.session_ids, self.calls, self.schema = set(), [], {"type": "object"}
        self.answer_call = lambda request, http_request: build_result(request)
        self.answer_get = None
        scenario.service.set_responses(path, self.handle_request)

    def connect_agent(self, tool_settings=None, **source_settings):
        source = {
            "name": "srv",
            "kind": "mcp",
            "url": f"{self.scenario.service.url}/mcp",
            "allow_private_network": True,
        }
        parameters = {"type": "object", "additionalProperties": True}
        common = {"source": "srv", "description": "A tool.", "parameters": parameters, **(tool_settings or {})}
        tools = [
            {"name": "save", "mcp": {"name": "save"}, **common, "cache_ttl_s": None},
            {"name": "find", "mcp": {"name": "find"}, "side_effect": "readonly", **common},
        ]
        self.scenario.apply_config(sources=[source | source_settings], tools=tools)
        return self.scenario.grant_tools()

    def get_methods(self):
        return [
            http_request.json["method"] if http_request.body else http_request.method
            for http_request in self.scenario.service.requests
        ]

    def handle_request(self, http_request):
        session_id = http_request.headers.get("mcp-session-id")
        if http_request.method == "DELETE":
            self.session_ids.discard(session_id)
            return MockResponse()
        if http_request.method == "GET":
            return self.answer_get(http_request)
        request = http_request.json
        match request.get("method"):
            case "server/discover" if self.mode == "modern":
                return build_result(request, {"supportedVersions": ["2026-07-28"]})
            case "server/discover":
                return build_error(request, -32601)
            case "initialize":
                headers = {"Mcp-Session-Id": secrets.token_hex(16)} if self.mode == "stateful" else {}
                self.session_ids.update(headers.values())
                return build_result(request, {"protocolVersion": "2025-11-25"}, headers=headers)
            case _ if self.mode == "stateful" and session_id not in self.session_ids:
                return MockResponse(status=404)
            case "tools/list":
                return build_result(request, {"tools": [{"name": "save", "inputSchema": self.schema}]})
            case "tools/call":
                self.calls.append(http_request)
                return self.answer_call(request, http_request)
        return build_result(request, {}) if "id" in request else MockResponse(status=202)
