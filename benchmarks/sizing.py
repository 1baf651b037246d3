"""Measures CPU time and disk usage per call. See docs/benchmarks.md."""

import time
from collections import Counter

import psycopg

from benchmarks import load, workload
from benchmarks.harness import Toolhub, start_harness

ROLES = ("web-process", "calls-worker", "jobs-worker", "postgres", "valkey-server")
SECONDS = 20
# Long enough for seals, rollups and indexes to catch up.
_SETTLING_S = 5
_STORAGE = """
    SELECT sum(pg_total_relation_size(oid)) FILTER (WHERE relname ~ '^audit_callpayload|^audit_argumentvalue'),
        sum(pg_total_relation_size(oid)) FILTER (WHERE relname ~ '^audit_call_|^audit_seal|^insights_'),
        pg_current_wal_lsn() - '0/0'
    FROM pg_class WHERE relkind = 'r'
"""


def main() -> None:
    with start_harness() as (toolhub, upstream):
        toolhub.apply_configuration(workload.build_configuration(upstream))
        key = toolhub.create_key(workload.AGENT)
        toolhub.wait_until_embedded()
        for name, target in (
            ("Read", workload.build_rest_target(toolhub, key, "read")),
            ("Read over MCP", workload.build_mcp_target(toolhub, key, "read")),
            ("Write", workload.build_rest_target(toolhub, key, "write")),
        ):
            before = _measure_resource_usage(toolhub)
            calls = load.run_load(target, 32, SECONDS).good
            time.sleep(_SETTLING_S)
            usage = _measure_resource_usage(toolhub) - before
            print(
                f"{name}, {calls:,} calls:",
                ", ".join(f"{resource} {total / calls:,.0f}" for resource, total in usage.items()),
            )


def _measure_resource_usage(toolhub: Toolhub) -> Counter[str]:
    usage: Counter[str] = Counter()
    for role in ROLES:
        processes = [process for parent in toolhub.find_processes(role) for process in (parent, *parent.children())]
        usage[f"{role} µs"] = round(1e6 * sum(sum(process.cpu_times()[:4]) for process in processes))
    with psycopg.connect(toolhub.get_instance_variables()["DATABASE_URL"]) as database:
        [sizes] = database.execute(_STORAGE)
    usage.update(dict(zip(("payload bytes", "record bytes", "WAL bytes"), map(int, sizes), strict=True)))
    return usage


if __name__ == "__main__":
    main()
