"""Measures one tool's throughput while another source hangs under load. See docs/benchmarks.md."""

import argparse
import asyncio
import statistics
import time
from collections import Counter

import aiohttp
import uvloop

from benchmarks import load, workload
from benchmarks.harness import start_harness
from benchmarks.load import LoadResult, LoadTarget

# Enough to fill the hung source's slots before the measurement starts.
BURST = 600
CALLS_PER_SECOND = 100


async def _measure_with_hung_source(
    hung: LoadTarget, healthy: LoadTarget, seconds: int, outcomes: Counter[str]
) -> LoadResult:
    """Send open-loop load to `hung` at a constant rate, as many agents would, while measuring `healthy`."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=hung.headers) as session:

        async def send_call() -> None:
            body = {**hung.body, "arguments": {"user_id": "u1", "order": str(time.time_ns())}}
            async with session.post(hung.url, json=body) as response:
                reply = await response.json()
            outcomes[reply["error"]["code"] if reply["error"] else reply["status"]] += 1

        calls = [asyncio.create_task(send_call()) for _ in range(BURST)]
        await asyncio.sleep(2)
        wrk = load.start_load(healthy, 32, seconds)
        while wrk.poll() is None:
            calls += [asyncio.create_task(send_call()) for _ in range(CALLS_PER_SECOND // 10)]
            await asyncio.sleep(0.1)
        outcomes["still waiting"] += sum(task.cancel() for task in calls)
        return load.finish_load(wrk)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for tool in ("read", "write"):
        with start_harness() as (toolhub, upstream):
            toolhub.apply_configuration(workload.build_configuration(upstream))
            key = toolhub.create_key(workload.AGENT)
            healthy, hung = (workload.build_rest_target(toolhub, key, name) for name in (tool, f"hung_{tool}"))
            load.run_load(healthy, 32, 3)
            outcomes: Counter[str] = Counter()
            # Run all baseline rounds first, because a hung source's backlog outlasts its round.
            baseline_results = [load.run_load(healthy, 32, options.seconds) for _ in range(options.rounds)]
            loaded_results = [
                uvloop.run(_measure_with_hung_source(hung, healthy, options.seconds, outcomes))
                for _ in range(options.rounds)
            ]
            baseline_rate, loaded_rate = (
                statistics.median(result.rate for result in results) for results in (baseline_results, loaded_results)
            )
            bad_count = sum(result.bad for result in baseline_results + loaded_results)
            print(
                f"{tool}: {baseline_rate:,.0f} calls/s alone, {loaded_rate:,.0f} beside a "
                f"hung source ({loaded_rate / baseline_rate:.0%})"
            )
            print(f"  {bad_count} bad replies. The hung tool's calls: {dict(outcomes)}")


if __name__ == "__main__":
    main()
