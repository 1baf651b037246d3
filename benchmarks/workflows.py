"""Times workflows and code tools through the HTTP API. Usage: python -m benchmarks.workflows"""

import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from benchmarks.harness import Toolhub

_CODE = "def add(a: int, b: int) -> int:\n    'Adds.'\n    return a + b\n"


class _UpstreamHandler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle_request(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(0.2 * self.path.startswith("/slow"))
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 7\r\n\r\n{"n":1}')

    do_GET = do_POST = handle_request


def _build_configuration(url: str) -> dict[str, Any]:
    tools: list[dict[str, Any]] = [
        {"name": f"{speed}_{effect}", "source": "api", "description": speed, "side_effect": effect}
        | {"http": {"method": "POST", "path": f"/{speed}"}}
        for speed in ("slow", "quick")
        for effect in ("readonly", "write")
    ]
    workflows = [
        {
            "name": f"{tool['name']}_{size}",
            "description": "Timed.",
            "idempotent": True,
            "steps": [
                {"id": f"s{n}", "tool": tool["name"], "after": [f"s{n - 1}"] * (n > 0 and "quick" in tool["name"])}
                for n in range(size)
            ],
        }
        for tool in tools
        for size in (1, 10, 41)
    ]
    return {
        "sources": [
            {"name": "api", "base_url": url, "allow_private_network": True},
            {"name": "code", "kind": "python", "code": _CODE},
        ],
        "tools": tools,
        "workflows": workflows,
        "roles": [{"name": "all", "grants": [{"tools": ["*"]}]}],
        "agents": [{"name": "runner", "roles": ["all"]}],
    }


def main() -> None:
    ThreadingHTTPServer.request_queue_size = 512
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), _UpstreamHandler)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory, Toolhub(Path(directory, "data")).run_server() as toolhub:
        toolhub.apply_configuration(_build_configuration(f"http://127.0.0.1:{upstream.server_port}"))
        headers = {
            "Authorization": f"Bearer {toolhub.run_command('key', 'create', '--agent', 'runner').stdout.strip()}"
        }
        client = httpx.Client(
            base_url=toolhub.url, headers=headers, timeout=120, trust_env=False, limits=httpx.Limits()
        )

        def measure_call_ms(tool: str, **arguments: Any) -> float:
            started = time.perf_counter()
            reply = client.post("/api/v1/calls", json={"tool": tool, "arguments": arguments, "wait": 100}).json()
            assert reply["status"] == "success", reply
            return (time.perf_counter() - started) * 1000

        def measure_median_ms(tool: str, **arguments: Any) -> float:
            return statistics.median([measure_call_ms(tool, **arguments) for _round in range(12)][1:])

        for effect in ("readonly", "write"):
            print(f"{effect}: ten independent 200 ms steps: {measure_median_ms(f'slow_{effect}_10'):.0f} ms")
            added = measure_median_ms(f"quick_{effect}_41") - measure_median_ms(f"quick_{effect}_1")
            print(f"{effect}: a step of a chain: {added / 40:.1f} ms")
        with ThreadPoolExecutor(200) as pool:
            slowest = max(pool.map(measure_call_ms, ["quick_write_10"] * 200))
        print(f"200 runs of ten writes at once: the last ends after {slowest:.0f} ms")
        print(f"A warm code call: {measure_median_ms('code__add', a=1, b=2):.0f} ms")


if __name__ == "__main__":
    main()
