"""Measures throughput and latency, compared with ContextForge in the same run. See docs/benchmarks.md."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import load, workload
from benchmarks.contextforge import ContextForge
from benchmarks.harness import Toolhub, Upstream
from benchmarks.load import LoadResult, LoadTarget
from benchmarks.sign_in import fetch_access_token

PEER = "ContextForge"
ONE_CONNECTION = ", one connection"


class SpeedBenchmark:
    def __init__(self, toolhub: Toolhub, upstream: Upstream, seconds: int) -> None:
        self._toolhub, self._upstream, self._seconds = toolhub, upstream, seconds
        toolhub.apply_configuration(workload.build_configuration(upstream))
        self._key = toolhub.create_key(workload.AGENT)
        self._token_headers: dict[str, str] = {}
        self._admin = {
            "Authorization": f"Bearer {toolhub.run_command('key', 'create', '--user', 'admin').stdout.strip()}"
        }

    def build_target(self, tool: str, *, over_mcp: bool = False, with_jwt: bool = False) -> LoadTarget:
        target = (workload.build_mcp_target if over_mcp else workload.build_rest_target)(self._toolhub, self._key, tool)
        if not with_jwt:
            return target
        self._token_headers = self._token_headers or workload.set_up_token_agent(self._toolhub, self._upstream)
        headers = {name: value for name, value in target.headers.items() if name != "Toolhub-Subject"}
        return target._replace(headers=headers | self._token_headers)

    def measure_tool(self, tool: str, connections: int, *, over_mcp: bool = False) -> LoadResult:
        return self.measure_target(self.build_target(tool, over_mcp=over_mcp), tool, connections)

    def measure_target(self, target: LoadTarget, tool: str, connections: int) -> LoadResult:
        """Exit unless every reply succeeds and has both an audit record and an upstream hit."""
        before = self._count_records_and_hits(tool)
        result = load.run_load(target, connections, self._seconds)
        records, hits = (
            after - earlier for after, earlier in zip(self._count_records_and_hits(tool), before, strict=True)
        )
        if result.bad or min(records, hits) < result.good:
            sys.exit(
                f"{tool}: {result.good} good and {result.bad} bad replies, {records} records, {hits} upstream hits"
            )
        return result

    def measure_with_access_token(self, tool: str, connections: int) -> LoadResult:
        token = fetch_access_token(self._toolhub, workload.ARGUMENTS["user_id"], workload.AGENT)
        target = workload.build_mcp_target(self._toolhub, token, tool)
        del target.headers["Toolhub-Subject"]
        return self.measure_target(target, tool, connections)

    def measure_with_shadow(self, tool: str, connections: int) -> LoadResult:
        with httpx.Client(base_url=f"{self._toolhub.url}/api/v1/manage", headers=self._admin, trust_env=False) as api:
            api.patch(f"/tools/{tool}", json={"description": "A candidate."}).raise_for_status()
            rollout = api.post("/rollouts", json={"tool": tool}).raise_for_status().json()
            result = self.measure_tool(tool, connections)
            api.post(f"/rollouts/{rollout['id']}/rollback").raise_for_status()
        return result

    def measure_memory_mb(self) -> list[int]:
        processes = self._toolhub.find_processes("web-process") + self._toolhub.find_processes("calls-worker")
        return [process.memory_info().rss >> 20 for process in processes]

    def _count_records_and_hits(self, tool: str) -> tuple[int, int]:
        hits = self._upstream.fetch_counts()["hits"]
        return self._toolhub.count_rows(f"audit_call WHERE tool = '{tool}' AND status = 'success'"), hits.get(
            "/instant", 0
        ) + hits.get("/slow", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contextforge", type=Path, metavar="VENV", help="an environment with ContextForge installed")
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    results: dict[str, list[LoadResult]] = defaultdict(list)

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = stack.enter_context(Upstream().run_server())
        toolhub = stack.enter_context(Toolhub(directory / "small").run_server())
        benchmark = SpeedBenchmark(toolhub, upstream, options.seconds)
        large_toolhub = stack.enter_context(Toolhub(directory / "large").run_server())
        large = SpeedBenchmark(large_toolhub, upstream, options.seconds)
        large_toolhub.apply_configuration(workload.build_configuration(upstream, extra_tools=5000, extra_roles=500))
        large_toolhub.wait_until_embedded()
        peer = None
        if options.contextforge:
            forge = stack.enter_context(ContextForge(options.contextforge).run_server(toolhub))
            forge.add_tool("read", upstream)
            peer = forge.build_target("read")
        for target in filter(
            None, [benchmark.build_target("read"), benchmark.build_target("write"), large.build_target("read"), peer]
        ):
            load.run_load(target, 32, 4)
        memory_before = benchmark.measure_memory_mb()

        for number in range(options.rounds):
            print(f"Round {number + 1}", file=sys.stderr)
            if peer:
                results[PEER].append(load.run_load(peer, 32, options.seconds))
                time.sleep(1)
                results[PEER + ONE_CONNECTION].append(load.run_load(peer, 1, options.seconds))
            results["Read"].append(benchmark.measure_tool("read", 32))
            results["Read, with a JWT"].append(
                benchmark.measure_target(benchmark.build_target("read", with_jwt=True), "read", 32)
            )
            results["Read, with five policy rules"].append(benchmark.measure_tool("policy_read", 32))
            results["Read, with a shadow"].append(benchmark.measure_with_shadow("read", 32))
            results["Read, 5,000 tools and 500 roles"].append(large.measure_tool("read", 32))
            results["Read" + ONE_CONNECTION].append(benchmark.measure_tool("read", 1))
            results["Read over MCP"].append(benchmark.measure_tool("read", 32, over_mcp=True))
            results["Read over MCP, with OAuth"].append(benchmark.measure_with_access_token("read", 32))
            results["Write"].append(benchmark.measure_tool("write", 32))
            results["Write" + ONE_CONNECTION].append(benchmark.measure_tool("write", 1))
            results["Read, 200 ms upstream"].append(benchmark.measure_tool("slow_read", 200))
            results["Write, 200 ms upstream"].append(benchmark.measure_tool("slow_write", 200))
        _print_report(results)
        print(
            f"\nMemory of web, web and worker in MB: {memory_before} when warm, "
            f"{benchmark.measure_memory_mb()} at the end."
        )


def _print_report(results: dict[str, list[LoadResult]]) -> None:
    print("| Workload | Calls/s | Range | Median ms | p99 ms | Bad replies |\n|---|---|---|---|---|---|")
    for name, rounds in results.items():
        rates = [result.rate for result in rounds]
        median_ms, p99_ms = (
            statistics.median(getattr(result, field) for result in rounds) for field in ("median_ms", "p99_ms")
        )
        rate_range = f"{min(rates):,.0f} to {max(rates):,.0f}"
        rate, bad = statistics.median(rates), sum(result.bad for result in rounds)
        print(f"| {name} | {rate:,.0f} | {rate_range} | {median_ms:.1f} | {p99_ms:.0f} | {bad} |")
    print()
    pairs = [
        ("Read", PEER, "rate"),
        ("Read over MCP", PEER, "rate"),
        ("Write", PEER, "rate"),
        (PEER + ONE_CONNECTION, "Read" + ONE_CONNECTION, "median_ms"),
    ]
    pairs += [("Read, 5,000 tools and 500 roles", "Read", "rate"), ("Write, 200 ms upstream", "Write", "rate")]
    pairs += [("Read, with a shadow", "Read", "rate"), ("Read, with five policy rules", "Read", "rate")]
    pairs += [("Read over MCP, with OAuth", "Read over MCP", "rate")]
    pairs += [("Read, with a JWT", "Read", "rate")]
    for numerator, denominator, field in pairs:
        if numerator in results and denominator in results:
            ratios = [
                getattr(a, field) / getattr(b, field)
                for a, b in zip(results[numerator], results[denominator], strict=True)
            ]
            print(f"{numerator} / {denominator} ({field}): {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
