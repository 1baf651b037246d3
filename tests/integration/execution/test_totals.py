import random
import uuid
from decimal import Decimal

import pytest

from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.execution.coordination.valkey import get_blocking_client

REFUNDED = {"refunded": {"sum": "args.amount", "within_s": 3600}}
LIMIT = {"tools": ["refund"], "totals": REFUNDED, "require": "totals.refunded <= 500"}
POLICY = {"name": "large", "tools": ["refund"], "totals": REFUNDED, "when": "totals.refunded > 500"}


def call_refund(bot, amount, **options):
    return bot.call("refund", {"amount": amount, "order_id": str(uuid.uuid4())}, **options)


def test_total_holds_split_refunds_above_threshold(scenario):
    bot = scenario.setup_agent(make_write_tool(), policies=[POLICY])
    first, second = call_refund(bot, 400), call_refund(bot, 400)
    assert (get_outcome(first), get_outcome(second), get_outcome(call_refund(bot, 400, subject="u2"))) == (
        "success",
        "pending",
        "success",
    )
    assert get_outcome(call_refund(bot, 1)) == "pending", "the held call counts"
    scenario.post_decision(second)
    assert get_outcome(bot.result(second)) == "success"


def test_calls_without_effect_are_removed_from_total(scenario):
    bot = scenario.setup_agent(
        make_write_tool(), grants=[LIMIT], policies=[{"name": "p", "tools": ["*"], "when": "args.amount == 450"}]
    )
    held = call_refund(bot, 450)
    assert get_outcome(call_refund(bot, 100)) == "forbidden"
    scenario.post_decision(held, "reject")
    bot.result(held)
    scenario.service.set_responses("/refunds", MockResponse(status=409), MockResponse({}))
    assert [get_outcome(call_refund(bot, amount)) for amount in (500, 500, 0.01)] == [
        "upstream_error",
        "success",
        "forbidden",
    ]


def test_total_ignores_retries_and_negative_amounts(scenario):
    bot = scenario.setup_agent(make_write_tool(), grants=[LIMIT])
    assert [bot.call("refund", {"amount": 200})["replayed"] for _attempt in range(4)] == [False, True, True, True]
    assert [get_outcome(call_refund(bot, amount)) for amount in (-200, 101, 100)] == ["success", "forbidden", "success"]


def test_per_argument_count_expires_after_window(scenario, execution_mode):
    grant = {"tools": ["*"], "totals": {"n": {"per": "args.order_id", "within_s": 600}}, "require": "totals.n <= 2"}
    bot = scenario.setup_agent(make_read_tool(**execution_mode), grants=[grant])
    assert [get_outcome(bot.call("get_order", {"order_id": order})) for order in ("A", "a\u200b ", "B", "A")] == [
        "success"
    ] * 3 + ["forbidden"]
    get_blocking_client().flushall()
    assert get_outcome(bot.call("get_order", {"order_id": "A"})) == "forbidden"
    scenario.execute_sql("UPDATE execution_totalentry SET at = at - interval '601 s'")
    assert get_outcome(bot.call("get_order", {"order_id": "A"})) == "success"


@pytest.mark.parametrize("seed", range(3))
def test_totals_are_exact_under_concurrency(scenario, seed):
    bot, rng = scenario.setup_agent(make_write_tool(), grants=[LIMIT]), random.Random(seed)
    amounts = [rng.choice([0.1, 7, 30, 120, 400]) for _call in range(40)]
    codes = run_concurrently(lambda index: get_outcome(call_refund(bot, amounts[index])), len(amounts))
    paid = sum(Decimal(repr(request.json["amount"])) for request in scenario.service.requests)
    rejected = [Decimal(repr(amount)) for amount, outcome in zip(amounts, codes, strict=True) if outcome == "forbidden"]
    assert paid <= 500 < paid + min(rejected)
    assert len(rejected) + len(scenario.service.requests) == len(amounts)


def test_total_without_subject_names_required_header(scenario):
    assert (
        "Toolhub-Subject"
        in call_refund(scenario.setup_agent(make_write_tool(), grants=[LIMIT]), 1, subject=None)["content"]
    )


def test_later_calls_do_not_invalidate_approval(scenario):
    stages = [{"by": "reviewers"}, {"by": "admins", "when": "totals.refunded > 1000"}]
    bot = scenario.setup_agent(make_write_tool(), policies=[POLICY | {"stages": stages}])
    first = call_refund(bot, 600)
    call_refund(bot, 600)
    scenario.post_decision(first)
    assert get_outcome(bot.result(first)) == "success"


def test_overflowing_amount_is_held_without_corrupting_total(scenario):
    bot = scenario.setup_agent(make_write_tool(), policies=[POLICY])
    huge = [call_refund(bot, amount) for amount in (1.7e308, 1.6e308)]
    assert [scenario.get_call_record(reply)["status"] for reply in huge] + [get_outcome(call_refund(bot, 5))] == [
        "pending",
        "pending",
        "success",
    ]
