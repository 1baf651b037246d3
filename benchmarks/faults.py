"""Sends writes, with client retries, while Toolhub's own processes are killed.

A third each go to an HTTP API, a stateless MCP server and a stateful one. See docs/benchmarks.md.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import psutil
import psycopg
import redis
import uvloop

from benchmarks import workload
from benchmarks.harness import Toolhub, Upstream, start_harness, wait_until

CLIENTS = 32
TOOLS = ("effect", "stateless_effect", "stateful_effect")
FAULTS = ("kill web", "kill worker", "wipe Valkey", "kill Valkey", "crash PostgreSQL")


@dataclass
class FaultRunResult:
    writes: int
    faults: Counter[str] = field(default_factory=Counter)
    mcp_faults: dict[str, int] = field(default_factory=dict)
    retries: int = 0
    replies: set[str] = field(default_factory=set)
    outcomes: dict[str, str] = field(default_factory=dict)
    violations: dict[str, int] = field(default_factory=dict)


def run_faults(
    toolhub: Toolhub, upstream: Upstream, *, writes: int, seed: int, fault_interval_s: float
) -> FaultRunResult:
    toolhub.apply_configuration(_build_configuration(upstream))
    run, variables = FaultRunResult(writes), toolhub.get_instance_variables()
    uvloop.run(
        _run_clients_with_faults(
            toolhub,
            toolhub.create_key(workload.AGENT),
            variables["REDIS_URL"],
            run,
            random.Random(seed),
            fault_interval_s,
        )
    )
    toolhub.wait_until_ready()
    with psycopg.connect(variables["DATABASE_URL"], autocommit=True) as database:
        with suppress(TimeoutError):
            wait_until(lambda: not database.execute("SELECT FROM execution_opencall").fetchall(), 60)
        rows = database.execute(
            "SELECT id::text, body::json #>> '{arguments,order}', coalesce(nullif(error_code, ''), status), stage "
            "FROM execution_callentry WHERE replay_of IS NULL"
        ).fetchall()
    counts = upstream.fetch_counts()
    effects, run.mcp_faults = counts["effects"], counts["mcp_faults"]
    possibly_applied = {order for _id, order, outcome, _stage in rows if outcome in ("success", "outcome_unknown")}
    run.violations = {
        "effects that happened twice": sum(count > 1 for count in effects.values()),
        "effects without a record": len(effects.keys() - possibly_applied),
        "replies without a record": len(run.replies - {row[0] for row in rows}),
        "successes without an effect": sum(
            o == "success" and order not in effects for order, o in run.outcomes.items()
        ),
        "calls left running or queued": sum(bool(stage) for *_rest, stage in rows),
    }
    return run


def _build_configuration(upstream: Upstream) -> dict[str, Any]:
    configuration = workload.build_configuration(upstream)
    for kind in ("stateless", "stateful"):
        source = {"name": kind, "kind": "mcp", "url": f"{upstream.url}/mcp/{kind}", "allow_private_network": True}
        tool = workload.build_tool(f"{kind}_effect", "", "write", kind, timeout_ms=3000, mcp={"name": "effect"})
        del tool["http"]
        configuration["sources"].append(source)
        configuration["tools"].append(tool)
        configuration["roles"][0]["grants"][0]["tools"].append(tool["name"])
    return configuration


async def _run_clients_with_faults(
    toolhub: Toolhub, key: str, redis_url: str, run: FaultRunResult, rng: random.Random, fault_interval_s: float
) -> None:
    numbers = iter(range(run.writes))
    headers = {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession(toolhub.url, headers=headers, timeout=aiohttp.ClientTimeout(total=20)) as session:

        async def run_client() -> None:
            for number in numbers:
                run.outcomes[str(number)] = await _send_write(session, number, run)
                # Some clients resend a write even after receiving its reply.
                if number % 10 < 2:
                    await _send_write(session, number, run)

        clients = asyncio.gather(*(run_client() for _ in range(CLIENTS)))
        faults: list[str] = []
        while not clients.done():
            # Start the interval only once calls are completing, so that each fault occurs under load.
            min_outcome_count = len(run.outcomes) + CLIENTS
            while len(run.outcomes) < min_outcome_count and not clients.done():
                await asyncio.wait([clients], timeout=0.02)
            await asyncio.wait([clients], timeout=rng.uniform(0, 2 * fault_interval_s))
            if not clients.done():
                faults = faults or rng.sample(FAULTS, len(FAULTS))
                fault = faults.pop()
                run.faults[fault] += _inject_fault(fault, toolhub, redis_url, rng)
        await clients


async def _send_write(session: aiohttp.ClientSession, number: int, run: FaultRunResult) -> str:
    """Retry one write until its outcome is final. Half send an idempotency key, and half use the derived one."""
    tool = TOOLS[number % len(TOOLS)]
    # Keyed writes to the stateful server share a few subjects, so that they reuse sessions. Unkeyed ones cannot: a
    # retry after another write of the same subject is rejected as a duplicate.
    subject = f"shared{number % 60}" if tool == "stateful_effect" and number % 2 else f"u{number}"
    body = {"tool": tool, "arguments": {"user_id": subject, "order": str(number)}, "wait": 2}
    headers = {"Toolhub-Subject": subject} | ({"Idempotency-Key": f"write-{number}"} if number % 2 else {})
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.post("/api/v1/calls", json=body, headers=headers) as response:
                reply: dict[str, Any] = await response.json()
            if response.status in (200, 202):
                run.replies.add(reply["id"])
                if reply["status"] != "pending" and not (reply["error"] and reply["error"]["retryable"]):
                    return str(reply["error"]["code"] if reply["error"] else reply["status"])
            elif response.status != 503:
                return f"HTTP {response.status}"
        run.retries += 1
        await asyncio.sleep(0.1)
    return "gave up"


def _inject_fault(fault: str, toolhub: Toolhub, redis_url: str, rng: random.Random) -> bool:
    with suppress(psutil.NoSuchProcess, redis.RedisError, IndexError):
        if fault == "wipe Valkey":
            redis.Redis.from_url(redis_url).flushall()
            return True
        role = {"kill web": "web-process", "kill worker": "calls-worker", "kill Valkey": "valkey-server"}.get(
            fault, "postgres"
        )
        target_process = rng.choice(toolhub.find_processes(role))
        for process in (target_process, *target_process.children()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with start_harness() as (toolhub, upstream):
        run = run_faults(toolhub, upstream, writes=options.writes, seed=options.seed, fault_interval_s=0.3)
        traceback_count = toolhub.log.read_text().count("Traceback")
    print(
        f"Faults: {dict(run.faults)}\nClient retries: {run.retries}\nOutcomes: {dict(Counter(run.outcomes.values()))}"
    )
    print(f"MCP faults: {run.mcp_faults}")
    print(f"Tracebacks in the log: {traceback_count}")
    for name, count in run.violations.items():
        print(f"{name.capitalize()}: {count}")
    sys.exit(any(run.violations.values()))


if __name__ == "__main__":
    main()
