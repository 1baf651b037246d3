import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from django.db import connection, transaction
from prometheus_client.parser import text_string_to_metric_families

from audit.models import CAUSES, ErrorCode
from benchmarks.harness import wait_until
from tests.support.entry_points import post_turn
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.scenario import make_write_tool, run_concurrently
from toolhub.execution.storage.calls import insert_finished_calls
from toolhub.insights.aggregates import StatisticsScope, fetch_series, fetch_totals
from toolhub.insights.models import DAY, HOUR
from toolhub.insights.periods import PRESETS, Period
from toolhub.insights.rollups import aggregate_next_batch


@pytest.mark.parametrize("seed", range(3))
def test_rollups_match_raw_records_under_concurrency(scenario, seed):
    rng, now, agent, tools = (
        random.Random(seed),
        time.time(),
        make_unique_name("agent"),
        [make_unique_name("tool") for _tool in range(3)],
    )
    codes = [""] * 20 + list(ErrorCode.values)

    def build_random_call():
        age = rng.choice([HOUR, DAY, 40 * DAY]) * rng.random()
        return build_call_record(
            now - age,
            rng.choice(tools),
            agent,
            rng.choice(codes),
            round(rng.lognormvariate(4, 2), 3) + 0.01,
            cost=Decimal(rng.randrange(99)) / 1000,
            model=rng.choice("ab"),
        )

    def store_batch(_index):
        with closing(connection):
            stored = store_records(build_random_call() for _call in range(300))
            aggregate_next_batch()
            return stored

    calls = [record.metadata for stored in run_concurrently(store_batch, 4) for record in stored]
    drain_consumers()
    periods = [Period.from_query({"period": name}) for name in PRESETS]
    periods += [
        Period.from_bounds(now - span, now - span * rng.random())
        for span in (rng.uniform(HOUR, 45 * DAY) for _span in range(12))
    ]
    for period in periods:
        for scope, is_in_scope in (
            (StatisticsScope("agent", [agent]), lambda call: True),
            (StatisticsScope("tool", tools[:2], "a"), lambda call: call.tool in tools[:2] and call.model == "a"),
        ):
            raw = [call for call in calls if period.since <= call.at.timestamp() < period.until and is_in_scope(call)]
            totals = fetch_totals(scope, period)
            assert (totals["calls"], totals["cost"]) == (len(raw), sum(call.cost for call in raw))
            assert totals.errors == Counter(call.error_code for call in raw if call.error_code)
            assert sum(totals[cause] for cause in CAUSES) == sum(totals.errors.values())
            assert sum(step["calls"] for step in fetch_series(scope, period)) == len(raw)
            for quantile in (0.5, 0.95, 0.99) if raw else ():
                exact = sorted(call.duration_ms for call in raw)[math.ceil(quantile * len(raw)) - 1]
                assert totals.compute_percentile("t", quantile) == pytest.approx(exact, rel=0.05)


def test_rollup_includes_late_commit(scenario):
    tool, is_stored, may_commit = make_unique_name("tool"), threading.Event(), threading.Event()

    def commit_late():
        with closing(connection), transaction.atomic():
            insert_finished_calls([build_call_record(time.time(), tool)])
            is_stored.set()
            may_commit.wait(20)

    with ThreadPoolExecutor() as pool:
        pool.submit(commit_late)
        is_stored.wait(20)
        insert_finished_calls([build_call_record(time.time(), tool)])
        aggregate_next_batch()
        may_commit.set()
    drain_consumers()
    assert fetch_totals(StatisticsScope("tool", [tool]), Period.from_query({}))["calls"] == 2


def test_api_and_metrics_report_calls_tokens_and_approvals(scenario):
    name, agent = make_unique_name("tool"), make_unique_name("agent")
    scenario.setup_agent(
        make_write_tool(name, cost=0.5), policies=[{"name": "p", "tools": ["*"], "when": "args.amount > 5"}]
    )
    scenario.apply_config(
        agents=[{"name": agent, "roles": ["support"], "token_prices": {"big-*": {"input": 2, "output": 10}}}]
    )
    bot, headers = (
        scenario.create_agent_client(agent),
        {"Toolhub-Model": "big-1", "Toolhub-Request-Id": "r1", "Toolhub-Subject": "u1"},
    )
    for _attempt in range(2):
        post_turn(
            bot,
            (name, {"amount": 1}),
            headers=headers,
            usage={"prompt_tokens": 1_000_000, "completion_tokens": 100_000},
        )
    held = bot.call(name, {"amount": 9})
    scenario.post_decision(held, "reject")
    bot.result(held)
    anna = scenario.get_user_client("anna")
    totals = wait_until(
        lambda: (result := anna.get(f"/statistics?agent={agent}").json()["total"])["calls"] == 3 and result
    )
    assert [totals[field] for field in ("cost", "tokens_in", "held", "rejected", "refusals")] == [
        3.5,
        1_000_000,
        1,
        1,
        1,
    ]
    samples = [
        s for family in text_string_to_metric_families(anna.get(f"{scenario.url}/metrics").text) for s in family.samples
    ]
    assert {
        s.labels["outcome"]: s.value
        for s in samples
        if s.name == "toolhub_tool_calls_total" and s.labels["tool"] == name
    } == {"ok": 2, "failures": 0, "mistakes": 0, "refusals": 1}
    assert bot.get("/metrics").status_code == 401


@pytest.mark.parametrize("query", ["period=2y", "since=soon", "since=2999-01-01", "since=0001-01-01", "agent=a&tool=b"])
def test_invalid_period_returns_422(scenario, query):
    assert scenario.get_user_client("anna").get(f"/statistics?{query}").status_code == 422
