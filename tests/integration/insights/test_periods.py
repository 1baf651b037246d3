"""The statistics of any period match the call list that they link to."""

import random
import time
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.sync_api import expect

from tests.support.entry_points import post_turn
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.scenario import make_read_tool, make_write_tool
from toolhub.insights.aggregates import StatisticsScope, fetch_ranking, fetch_series, fetch_totals, fetch_totals_by_name
from toolhub.insights.edges import count_edges
from toolhub.insights.models import DAY, HOUR, MINUTE
from toolhub.insights.periods import Period

KATHMANDU = timezone(timedelta(hours=5, minutes=45))


def format_time(timestamp):
    return datetime.fromtimestamp(timestamp, KATHMANDU).isoformat(timespec="milliseconds")


def list_calls(scenario, filters):
    return (
        scenario.get_user_client("anna")
        .get("/calls", params={**filters, "limit": 1000})
        .raise_for_status()
        .json()["results"]
    )


def test_custom_period_matches_call_list_at_any_age(scenario):
    generator, now, agent, tool = random.Random(3), time.time(), make_unique_name("agent"), make_unique_name("tool")
    ages = (2 * HOUR, 2 * DAY, 30 * DAY)
    store_records(
        build_call_record(now - age + generator.uniform(-spread, spread), tool, agent, code, cost=Decimal("0.01"))
        for age in ages
        for spread in (2 * MINUTE, 2 * HOUR)
        for code in ["", "", "timeout"] * 20
    )
    drain_consumers()
    for _ in range(30):
        since, until = sorted(
            now - generator.choice(ages) + generator.uniform(-1, 1) * generator.choice([MINUTE, HOUR]) for _ in range(2)
        )
        query = {"since": format_time(since), "until": format_time(until)}
        calls = list_calls(scenario, query | {"agent": agent})
        reply = scenario.get_user_client("anna").get("/statistics", params=query | {"agent": agent}).json()
        expected = (len(calls), sum(call["status"] == "error" for call in calls), len(calls) / 100)
        assert tuple(reply["total"][name] for name in ("calls", "failures", "cost")) == expected, query
        starts = [datetime.fromisoformat(step["since"]) for step in reply["series"]]
        times = [datetime.fromisoformat(call["at"]) for call in calls]
        assert [step["calls"] for step in reply["series"]] == [
            sum(start <= at < end for at in times)
            for start, end in zip(starts, [*starts[1:], datetime.fromisoformat(reply["until"])], strict=True)
        ]
        scope, period = StatisticsScope("tool", [tool]), Period.from_query(query)
        assert (
            sum(row["calls"] for row in fetch_ranking(scope, period))
            == fetch_totals_by_name(scope, period)[tool]["calls"]
            == len(calls)
        )


def test_edge_counts_match_rollups(scenario):
    generator, tool, agent = random.Random(4), make_unique_name("tool"), make_unique_name("agent")
    scenario.setup_agent(
        make_write_tool(tool, cost=0.5), policies=[{"name": "p", "tools": ["*"], "when": "args.amount > 5"}]
    )
    scenario.apply_config(
        agents=[{"name": agent, "roles": ["support"], "token_prices": {"*": {"input": 2, "output": 10}}}]
    )
    bot = scenario.create_agent_client(agent)
    post_turn(bot, (tool, {"amount": 1}), ("missing", {}), usage={"prompt_tokens": 1000, "completion_tokens": 100})
    for amount, verb in ((8, "approve"), (9, "reject")):
        held = bot.call(tool, {"amount": amount})
        scenario.post_decision(held, verb)
        bot.result(held)
    store_records(
        build_call_record(
            time.time(), tool, agent, ms=generator.lognormvariate(4, 2), attempts=index % 4, cached=index % 5 == 0
        )
        for index in range(100)
    )
    drain_consumers()
    period = Period.from_query({"period": "1h"})
    for scope in (StatisticsScope("agent", [agent]), StatisticsScope("tool", [tool], "")):
        expected = fetch_totals(scope, period)
        del expected["timed_us"]
        assert count_edges(scope, [(period.since, period.until)], None)[""] == expected
        assert sum(step["held"] for step in fetch_series(scope, period)) == expected["held"] == 2


def test_dashboard_links_list_the_counted_calls(scenario, console):
    tool, source, start = make_unique_name("tool"), make_unique_name("source"), (time.time() - 5 * DAY) // HOUR * HOUR
    scenario.apply_config(sources=[scenario.build_source(name=source)], tools=[make_read_tool(tool, source=source)])
    records = [
        build_call_record(start + minute * MINUTE, tool, source=source, arguments={"n": minute % 3})
        for minute in range(180)
    ]
    unresolved = build_call_record(start + HOUR, tool, code="unknown_tool")
    unresolved.metadata.version = None
    store_records([*records, unresolved, build_call_record(start + HOUR, "deleted", source=source)])
    drain_consumers()
    query = {"since": format_time(start + 20 * MINUTE), "until": format_time(start + 130 * MINUTE)}
    page = console("anna")
    for target in (f"/?source={source}&", f"/insights/tools/{tool}/?"):
        page.goto(scenario.url + target + urlencode(query))
        tile = page.locator(".tiles a").first
        expect(tile.locator("strong")).to_have_text("110")
        assert len(list_calls(scenario, dict(parse_qsl(urlsplit(tile.get_attribute("href")).query)))) == 110
    expect(page.get_by_text("latest 110 calls")).to_be_visible()
    page.locator("[data-chart] .bars .point").first.click(force=True)
    page.wait_for_url("**/calls/**")
    assert len(list_calls(scenario, dict(parse_qsl(urlsplit(page.url).query)))) == 40
