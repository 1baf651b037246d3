"""An MCP server for the fault benchmark. It counts each write's effect first, and then fails one write in ten."""

import json
import secrets
from collections import Counter
from typing import Any

# For each fault, the HTTP status and the JSON-RPC error code. No status drops the connection.
MCP_FAULTS: dict[str, tuple[int | None, int | None]] = {
    "400 with a JSON-RPC error": (400, -32000),
    "400 with invalid request": (400, -32600),
    "400 with no body": (400, None),
    "404 with the session kept": (404, -32001),
    "404 with the session deleted": (404, None),
    "200 with a JSON-RPC error": (200, -32603),
    "200 with no response": (200, None),
    "dropped connection": (None, None),
}
_WRITES_PER_FAULT = 10


class McpServer:
    def __init__(self, effects: Counter[str]) -> None:
        self.fault_counts: Counter[str] = Counter()
        self._effects, self._write_count = effects, 0
        self._session_ids: set[str] = set()

    def handle_request(self, body: bytes, session_id: str, *, is_stateful: bool) -> bytes | None:
        """Return the HTTP response, or None to drop the connection."""
        request = json.loads(body or b"{}")
        method, envelope = request.get("method"), {"jsonrpc": "2.0", "id": request.get("id")}
        if method == "server/discover" and not is_stateful:
            return _build_response(200, envelope | {"result": {"supportedVersions": ["2026-07-28"]}})
        if method == "initialize":
            self._session_ids.add(session_id := secrets.token_hex(16))
            return _build_response(200, envelope | {"result": {"protocolVersion": "2025-11-25"}}, session_id)
        if is_stateful and session_id not in self._session_ids:
            return _build_response(404 if session_id else 400)
        if method != "tools/call":
            return _build_response(200, envelope | {"result": {}}) if "id" in request else _build_response(202)
        self._effects[request["params"]["arguments"]["order"]] += 1
        self._write_count += 1
        if self._write_count % _WRITES_PER_FAULT:
            return _build_response(200, envelope | {"result": {"content": [{"type": "text", "text": "Done."}]}})
        fault = list(MCP_FAULTS)[self._write_count // _WRITES_PER_FAULT % len(MCP_FAULTS)]
        self.fault_counts[fault] += 1
        if fault == "404 with the session deleted":
            self._session_ids.discard(session_id)
        status, code = MCP_FAULTS[fault]
        message = envelope | {"error": {"code": code, "message": "Session not found"}} if code else None
        return _build_response(status, message) if status else None


def _build_response(status: int, message: dict[str, Any] | None = None, session_id: str = "") -> bytes:
    body = json.dumps(message) if message else ""
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    if session_id:
        headers += f"Mcp-Session-Id: {session_id}\r\n"
    return f"HTTP/1.1 {status} -\r\n{headers}\r\n{body}".encode()
