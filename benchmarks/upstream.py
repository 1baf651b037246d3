"""A minimal upstream for benchmarks, which uses as little of the shared CPU as possible.

/instant and /slow return a fixed body, immediately or after 200 ms. /hang never responds. /effect counts each body
that it receives, and /counts returns the counts. /mcp/stateless and /mcp/stateful count effects as MCP servers.

/keys returns the body of the last request that it received with one.

Usage: python -m benchmarks.upstream PORT
"""

import asyncio
import json
import random
import sys
from collections import Counter
from typing import Any

import httptools
import uvloop

from benchmarks.mcp_upstream import McpServer

BODY = b'{"ok":true,"order":"A-1001","state":"shipped-out"}'
SLOW_S = 0.2

hits: Counter[str] = Counter()
effects: Counter[str] = Counter()
mcp_server = McpServer(effects)
documents: dict[str, bytes] = {}


def _build_response(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


_RESPONSE = _build_response(BODY)


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""
        self._session_id = ""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"mcp-session-id":
            self._session_id = value.decode()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        path, body = self._url.partition(b"?")[0].decode(), self._body
        self._url = self._body = b""
        hits[path] += 1
        if path == "/instant":
            self._send_response()
        elif path == "/keys":
            documents[path] = body or documents.get(path, b"{}")
            self._send_response(_build_response(documents[path]))
        elif path == "/slow":
            asyncio.get_running_loop().call_later(SLOW_S, self._send_response)
        elif path == "/effect":
            effects[json.loads(body)["order"]] += 1
            asyncio.get_running_loop().call_later(random.uniform(0, 0.02), self._send_response)
        elif path.startswith("/mcp/"):
            response = mcp_server.handle_request(body, self._session_id, is_stateful=path == "/mcp/stateful")
            self._session_id = ""
            asyncio.get_running_loop().call_later(random.uniform(0, 0.02), self._send_response, response)
        elif path == "/counts":
            counts = {"hits": hits, "effects": effects, "mcp_faults": mcp_server.fault_counts}
            self._transport.write(_build_response(json.dumps(counts).encode()))

    def _send_response(self, response: bytes | None = _RESPONSE) -> None:
        """Send `response`, or close the connection if it is None."""
        if response is None:
            self._transport.close()
        elif not self._transport.is_closing():
            self._transport.write(response)


async def _run_server(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_run_server(int(sys.argv[1])))
