"""Measures approval-to-reply latency and replay duration. See docs/benchmarks.md."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks import load, workload
from benchmarks.harness import Toolhub, start_harness

ROUNDS = 40
CALLS = 100_000


def main() -> None:
    with start_harness() as (toolhub, upstream):
        configuration = workload.build_configuration(upstream)
        users = [{"name": "rita", "groups": ["reviewers", "admins"]}]
        toolhub.apply_configuration(
            configuration | {"users": users, "approval_policies": [{"name": "all", "tools": ["write"]}]}
        )
        key = toolhub.create_key(workload.AGENT)
        agent = _create_client(toolhub, key)
        reviewer = _create_client(toolhub, toolhub.run_command("key", "create", "--user", "rita").stdout.strip())
        latencies_ms = [_measure_approval_ms(agent, reviewer, number) for number in range(ROUNDS)]
        print(f"Approval to reply: median {statistics.median(latencies_ms):.0f} ms, longest {max(latencies_ms):.0f} ms")

        while toolhub.count_rows("audit_call") < CALLS:
            load.run_load(workload.build_rest_target(toolhub, key, "read"), 32, 10)
        grant = {"tools": ["read"], "require": "args.user_id == subject.id && !args.order.endsWith('7')"}
        totals = {"name": "busy", "tools": ["read"], "totals": {"n": {"within_s": 1}}, "when": "totals.n > 2000"}
        for draft in ({"role": {"name": "role_0", "grants": [grant]}}, {"approval_policy": totals}):
            started = time.monotonic()
            result = reviewer.post("/manage/replays", json=draft).raise_for_status().json()
            seconds = time.monotonic() - started
            print(f"Replay, {next(iter(draft))}: {result['changed']:,} of {result['calls']:,} changed, {seconds:.1f} s")

        print(toolhub.run_command("audit", "verify").stderr, end="")


def _create_client(toolhub: Toolhub, key: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {key}", "Toolhub-Subject": "u1"}
    return httpx.Client(base_url=f"{toolhub.url}/api/v1", headers=headers, trust_env=False, timeout=120)


def _measure_approval_ms(agent: httpx.Client, reviewer: httpx.Client, number: int) -> float:
    """Return the milliseconds from the reviewer's request until the waiting agent receives its result."""
    body = {"tool": "write", "arguments": {"user_id": "u1", "order": str(number)}}
    call_id = agent.post("/calls", json=body).json()["id"]
    with ThreadPoolExecutor(1) as pool:
        pending_response = pool.submit(agent.get, f"/calls/{call_id}?wait=30")
        time.sleep(0.1)
        started = time.monotonic()
        reviewer.post(f"/manage/approvals/{call_id}/approve").raise_for_status()
        if pending_response.result().json()["status"] != "success":
            sys.exit("An approved call did not succeed.")
        return (time.monotonic() - started) * 1000


if __name__ == "__main__":
    main()
