"""Measures the console, the baselines and the verifier on a large audit log. See docs/benchmarks.md."""

import argparse
import os
import secrets
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import django
import httpx

from benchmarks import workload
from benchmarks.harness import Toolhub, Upstream
from toolhub.common.actors import SYSTEM

TOOLS, AGENTS, DAYS = 5000, 50, 90
_BATCH_SIZE = 10_000
# Usage decreases with a tool's rank, as in real catalogs. Every call has a unique order number.
_GENERATE = f"""
    WITH drawn AS (
        SELECT n, to_timestamp(%(start)s + (n - %(first)s) * %(interval_s)s) AS at, random() AS sample,
            exp(random() * 5) AS ms, floor(exp(random() * ln({TOOLS + 1})))::int - 1 AS tool,
            n / 5 %% {AGENTS} AS agent
        FROM generate_series(%(first)s::bigint, %(first)s + {_BATCH_SIZE - 1}) n
    ), named AS MATERIALIZED (
        SELECT *, (
                lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7000' || lpad(to_hex(n), 16, '0')
            )::uuid AS id,
            CASE WHEN sample < 0.01 THEN 'timeout' WHEN sample < 0.03 THEN 'forbidden' ELSE '' END AS code
        FROM drawn
    ), payloads AS (
        INSERT INTO audit_callpayload
        SELECT id, '', '{{"arguments":{{"user_id":"u' || n / 50 || '","order":"o' || n || '"}}}}' FROM named
    )
    INSERT INTO audit_call (
        id, at, door, agent, agent_id, subject, conversation, tool, version, source, write, status, error_code,
        attempts, duration_ms, upstream_ms, cost, idempotency_key, cached, degraded, payload_digest
    )
    SELECT id, at, 'rest', 'agent_' || agent, agent, 'u' || n / 50, 'c' || n / 5, 'extra_' || tool, 1, 'upstream',
        false, CASE code WHEN '' THEN 'success' ELSE 'error' END, code, 1, ms + 1, ms, 0.001, '', false, false, ''
    FROM named
"""
_PAGES = (
    *(f"/?period={period}" for period in ("1h", "24h", "30d", "90d")),
    *(
        f"/insights/{page}/?period={period}"
        for page in ("tools", "tools/extra_0", "tools/extra_900", "agents", "agents/agent_1", "approvals")
        for period in ("7d", "90d")
    ),
    "/insights/conversation/?agent=agent_0&subject=u20&conversation=c200",
    *(f"/{page}/" for page in ("tools", "matrix", "changes", "alerts", "approvals", "calls")),
    *(
        f"/calls/?{query}"
        for query in (
            "tool=extra_900",
            "agent=agent_1&error_code=timeout",
            "subject=u20",
            "argument=order%3Do1000",
            "argument=u20",
        )
    ),
    *(
        f"/calls/?{query}"
        for query in ("cause=failures", "upstream_status=418", "tool=extra_0&only=cached", "only=held")
    ),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--folder", dest="directory", type=Path, help="data directory to reuse in later runs")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Upstream().run_server() as upstream,
        Toolhub((options.directory or Path(directory)) / "data").run_server() as toolhub,
    ):
        toolhub.apply_configuration(workload.build_configuration(upstream, extra_tools=TOOLS, extra_roles=500))
        os.environ.update(toolhub.get_instance_variables(), DJANGO_SETTINGS_MODULE="toolhub.settings")
        django.setup()
        # These rows have no MACs, so the sealer must not process them. The other benchmarks include its cost.
        [scheduler] = toolhub.find_processes("scheduler")
        scheduler.suspend()
        try:
            _compare_sizes(toolhub, [int(millions * 1e6) for millions in options.millions])
        finally:
            scheduler.resume()


def _compare_sizes(toolhub: Toolhub, sizes: list[int]) -> None:
    consumers, baselines = import_module("audit.consumers"), import_module("toolhub.insights.baselines")
    import_module("audit.partitions").ensure_partitions(datetime.now(UTC) - timedelta(days=DAYS))
    times: dict[str, list[float]] = defaultdict(list)
    with _open_admin_session(toolhub) as client:
        for size in sizes:
            _generate_calls(consumers.fetch_rows, toolhub.count_rows("audit_call"), size)
            consumers.fetch_rows("VACUUM ANALYZE")
            consumers.fetch_rows("CHECKPOINT")
            for page in _PAGES:
                times[page].append(statistics.median(_measure_page_ms(client, page) for _try in range(5)))
            consumers.fetch_rows("DELETE FROM audit_position WHERE follower = 'baselines'")
            started = time.monotonic()
            baselines.detect_anomalies()
            print(f"A pass of the baselines at {size:,} calls: {time.monotonic() - started:.1f} s", flush=True)
    for page, durations_ms in times.items():
        print(
            f"| `{page}` | {' | '.join(f'{ms:.0f}' for ms in durations_ms)} | "
            f"{durations_ms[-1] / durations_ms[0]:.1f} |"
        )


def _generate_calls(fetch_rows: Callable[..., Any], first: int, end: int) -> None:
    start, interval_s = time.time() - DAYS * 86_400, DAYS * 86_400 / max(1, end - first)
    steps = [
        import_module("toolhub.insights.rollups").aggregate_next_batch,
        import_module("audit.argument_index").index_next_batch,
    ]

    def drain_consumers() -> None:
        for step in steps:
            while step():
                pass

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(drain_consumers)
        for number in range(first, end, _BATCH_SIZE):
            fetch_rows(
                _GENERATE, {"first": number, "start": start + (number - first) * interval_s, "interval_s": interval_s}
            )
            if future.done():
                future.result()
                future = executor.submit(drain_consumers)
    drain_consumers()


@contextmanager
def _open_admin_session(toolhub: Toolhub) -> Iterator[httpx.Client]:
    users, password = import_module("toolhub.access.users"), secrets.token_hex()
    users.set_password(actor=SYSTEM, user=users.User.get_by_name("admin", SYSTEM.permissions), password=password)
    with httpx.Client(base_url=toolhub.url, trust_env=False, timeout=120) as client:
        token = client.get("/login/").cookies["toolhub_csrf"]
        client.post("/login/", data={"login": "admin", "password": password, "csrfmiddlewaretoken": token})
        yield client


def _measure_page_ms(client: httpx.Client, page: str) -> float:
    return client.get(page).raise_for_status().elapsed.total_seconds() * 1000


if __name__ == "__main__":
    main()
