"""Measures the time to list 1,000 tools over MCP, compared with ContextForge. See docs/benchmarks.md."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from benchmarks import workload
from benchmarks.contextforge import ContextForge
from benchmarks.harness import start_harness
from benchmarks.load import LoadTarget

TOOLS = 1000


def _measure_listing_ms(http: httpx.Client, target: LoadTarget) -> float:
    """Return the total time to the last byte of every page."""
    params: dict[str, Any] = {"_meta": target.body["params"].get("_meta", {})}
    count, seconds = 0, 0.0
    while True:
        body, started = target.body | {"method": "tools/list", "params": params}, time.monotonic()
        response = http.post(target.url, json=body, headers=target.headers | {"Mcp-Method": "tools/list"})
        seconds += time.monotonic() - started
        result = response.raise_for_status().json()["result"]
        count, params = count + len(result["tools"]), params | {"cursor": result.get("nextCursor")}
        if not params["cursor"]:
            assert count >= TOOLS, f"Only {count} tools were listed."
            return seconds * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contextforge", type=Path, metavar="VENV", help="an environment with ContextForge installed")
    environment = parser.parse_args().contextforge
    with (
        start_harness() as (toolhub, upstream),
        ContextForge(environment).run_server(toolhub) as forge,
        httpx.Client(trust_env=False, timeout=120) as http,
    ):
        configuration = workload.build_configuration(upstream)
        extra = TOOLS - len(configuration["tools"])
        toolhub.apply_configuration(workload.build_configuration(upstream, extra_tools=extra, extra_roles=1))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: forge.add_tool(f"tool_{number}", upstream), range(TOOLS)))
        over_rpc = forge.build_target("")
        targets = {
            "Toolhub": workload.build_mcp_target(toolhub, toolhub.create_key(workload.AGENT), "read"),
            "ContextForge, /rpc": over_rpc,
            "ContextForge, /mcp/": over_rpc._replace(
                url=f"{forge.url}/mcp/", headers=over_rpc.headers | {"Accept": "application/json, text/event-stream"}
            ),
        }
        rounds = [{name: _measure_listing_ms(http, target) for name, target in targets.items()} for _ in range(15)]
        for name in targets:
            median = statistics.median(times[name] for times in rounds)
            print(f"{name}: median {median:.1f} ms, first {rounds[0][name]:.0f} ms")


if __name__ == "__main__":
    main()
