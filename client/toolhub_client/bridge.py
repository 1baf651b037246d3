"""`toolhub-mcp`: Toolhub as an MCP server on stdio, for desktop clients that cannot send a header."""

import argparse
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from toolhub_client.clients import Identity, connection_settings
from toolhub_client.exact_json import decode_json, encode_json
from toolhub_client.exchanges import MAY_HAVE_RUN, detail_of, was_possibly_sent
from toolhub_client.replies import ToolhubError

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_PARSE_ERROR, _INTERNAL_ERROR = -32700, -32603


class Bridge:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http
        self._negotiated_version = ""
        self._write_lock = threading.Lock()

    def relay(self, line: bytes) -> None:
        """Forward `line` unchanged, so that Toolhub parses the exact bytes that the model produced."""
        try:
            message = json.loads(line)
            headers = self._build_headers(message)
        except ValueError, AttributeError, TypeError, RecursionError:
            return self._write_error(None, _PARSE_ERROR, "This is not a JSON-RPC message.")
        if "id" not in message or "method" not in message:
            # Toolhub is stateless, so notifications are not forwarded.
            return None
        try:
            response = self._http.post("/mcp", content=line, headers=headers)
        except httpx.HTTPError as error:
            warning = f" {MAY_HAVE_RUN}" if message["method"] == "tools/call" and was_possibly_sent(error) else ""
            return self._write_error(message["id"], _INTERNAL_ERROR, f"Toolhub did not answer: {error}{warning}")
        if not response.headers.get("content-type", "").startswith("application/json"):
            return self._write_error(message["id"], _INTERNAL_ERROR, detail_of(response))
        reply = decode_json(response.content) | {"id": message["id"]}
        if message["method"] == "initialize" and "result" in reply:
            self._negotiated_version = reply["result"]["protocolVersion"]
        return self._write_message(reply)

    def _build_headers(self, message: Any) -> dict[bytes, bytes]:
        params = message.get("params") or {}
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": (params.get("_meta") or {}).get(_VERSION_KEY) or self._negotiated_version,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": params.get("name") or params.get("taskId"),
        }
        return {name.encode(): value.encode() for name, value in headers.items() if value}

    def _write_error(self, request_id: Any, code: int, message: str) -> None:
        self._write_message({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})

    def _write_message(self, message: dict[str, Any]) -> None:
        with self._write_lock:
            print(encode_json(message), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The agent's key is read from TOOLHUB_KEY.")
    parser.add_argument("url", nargs="?", help="Toolhub's address, or else TOOLHUB_URL")
    parser.add_argument("--subject", help="the end user for whom the agent acts")
    arguments = parser.parse_args()
    identity: Identity = {"subject": arguments.subject} if arguments.subject else {}
    try:
        settings = connection_settings(arguments.url and arguments.url.rstrip("/").removesuffix("/mcp"), None, identity)
    except ToolhubError as error:
        sys.exit(str(error))
    with httpx.Client(**settings) as http, ThreadPoolExecutor(32) as pool:
        bridge = Bridge(http)
        for line in filter(bytes.strip, sys.stdin.buffer):
            pool.submit(bridge.relay, line)


if __name__ == "__main__":
    main()
