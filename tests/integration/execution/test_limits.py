import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness import wait_until
from tests.support.scenario import CONSOLE_ACTOR, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.access.keys import revoke_key
from toolhub.access.models import Key
from toolhub.execution.coordination.valkey import get_blocking_client


@pytest.mark.parametrize(
    ("tool", "agent"), [({"rate_limit": 7}, {}), ({}, {"rate_limit": 7}), ({}, {"subject_rate_limit": 7})]
)
def test_rate_limits_are_exact_across_processes(scenario, tool, agent):
    bot = scenario.setup_agent(make_read_tool(**tool), agent=agent)
    replies = run_concurrently(lambda _: bot.call("get_order"), 40)
    assert (Counter(map(get_outcome, replies)), len(scenario.service.requests)) == (
        {"success": 7, "rate_limited": 33},
        7,
    )
    rejection = next(reply["error"] for reply in replies if reply["error"])
    assert rejection["retryable"] and f"in {rejection['retry_after_s']:.0f} s" in rejection["message"]
    assert get_outcome(bot.call("get_order", subject="u2")) == (
        "success" if "subject_rate_limit" in agent else "rate_limited"
    )


@pytest.mark.parametrize(
    "tool",
    [make_read_tool("t", "/t"), make_write_tool("t", "/t"), make_read_tool("t", "/t", run_on="worker")],
    ids=["read", "write", "worker read"],
)
def test_source_concurrency_limit_is_enforced(scenario, tool):
    scenario.service.set_responses("/t", MockResponse({"ok": True}, delay=0.1))
    bot = scenario.setup_agent(tool, source={"max_concurrency": 3})
    assert set(run_concurrently(lambda n: get_outcome(bot.call("t", {"order_id": str(n)}, wait=30)), 30)) == {"success"}
    assert (scenario.service.max_active_count, len(scenario.service.requests)) == (3, 30)


def test_hung_source_does_not_block_other_sources(scenario):
    release = threading.Event()
    scenario.service.set_responses("/refunds", MockResponse({"ok": True}, until=release))
    scenario.apply_config(sources=[scenario.build_source(name="healthy")])
    bot = scenario.setup_agent(
        make_write_tool(),
        make_write_tool("other", "/other", source="healthy"),
        source={"max_concurrency": 2, "max_queued": 5},
    )
    replies = [bot.call("refund", {"amount": number}, wait=0.15) for number in range(12)]
    assert Counter(map(get_outcome, replies)) == {"pending": 7, "rate_limited": 5}
    assert (get_outcome(bot.call("other")), len(scenario.service.get_requests("/refunds"))) == ("success", 2)
    release.set()
    assert {get_outcome(bot.result(reply)) for reply in replies[:7]} == {"success"}


@pytest.mark.parametrize(
    "limit", [{"max_calls_per_conversation": 3}, {"max_cost_per_conversation": 0.3}, {"max_cost_per_day": 0.3}]
)
def test_budgets_are_exact_and_survive_valkey_flush(scenario, limit):
    bot = scenario.setup_agent(make_write_tool(cost=0.1), agent=limit)
    replies = run_concurrently(lambda number: bot.call("refund", {"amount": number}, conversation="a"), 20)
    assert Counter(map(get_outcome, replies)) == {"success": 3, "budget_exhausted": 17}
    get_blocking_client().flushall()
    assert get_outcome(bot.call("refund", {"amount": 99}, conversation="a")) == "budget_exhausted"
    assert get_outcome(bot.call("refund", {"amount": 99}, conversation="b")) == (
        "budget_exhausted" if "max_cost_per_day" in limit else "success"
    )


def test_unexecuted_calls_are_not_charged(scenario):
    bot = scenario.setup_agent(
        make_write_tool(cost=1), make_write_tool("risky", cost=1, risk="high"), agent={"max_cost_per_day": 2}
    )
    rejected = bot.call("risky")
    scenario.post_decision(rejected, "reject")
    bot.result(rejected)
    assert [get_outcome(bot.call("refund", {"amount": amount})) for amount in (1, 1, 1, 2, 2, 3)] == ["success"] * 5 + [
        "budget_exhausted"
    ]


def test_conversation_budget_requires_conversation(scenario):
    reply = scenario.setup_agent(make_read_tool(), agent={"max_calls_per_conversation": 3}).call(
        "get_order", subject=None
    )
    assert (get_outcome(reply), "Toolhub-Conversation" in reply["content"]) == ("forbidden", True)


def test_repeated_failing_call_is_rate_limited(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse(status=404))
    bot = scenario.setup_agent(make_read_tool(**execution_mode))
    replies = [bot.call("get_order", {"order_id": "1"}) for _ in range(7)]
    assert (list(map(get_outcome, replies)), len(scenario.service.requests)) == (
        ["upstream_error"] * 5 + ["rate_limited"] * 2,
        5,
    )
    assert "Stop sending it" in replies[-1]["content"]
    assert get_outcome(bot.call("get_order", {"order_id": "2"})) == "upstream_error"
    rejected = [bot.call("get_order", {"order_id": 1}) for _ in range(6)]
    assert ["Stop sending it" in reply["content"] for reply in rejected] == [False] * 5 + [True]


@pytest.mark.parametrize("switch", [("tool", "refund"), ("source", "shop"), ("agent", "bot"), ("writes", None)])
def test_kill_switch_stops_new_queued_and_approved_calls(scenario, switch):
    bot = scenario.setup_agent(
        make_write_tool(), make_read_tool(), policies=[{"name": "p", "tools": ["refund"], "when": "args.amount > 5"}]
    )
    admin = scenario.get_user_client("ada")
    with scenario.suspend_processes("calls-worker"):
        queued, approved = bot.call("refund", {"amount": 1}, wait=0), bot.call("refund", {"amount": 9})
        scenario.post_decision(approved)
        created = admin.post("/kill-switches", json={"scope": switch[0], "name": switch[1]}).json()
    assert [get_outcome(bot.result(queued)), get_outcome(bot.result(approved))] == ["suspended"] * 2
    scenario.wait_for_reload()
    assert get_outcome(bot.call("refund", {"amount": 2})) == "suspended"
    assert get_outcome(bot.call("get_order")) == ("success" if switch[0] in ("tool", "writes") else "suspended")
    assert scenario.service.get_requests("/refunds") == []
    admin.delete(f"/kill-switches/{created['id']}")
    assert wait_until(lambda: get_outcome(bot.call("refund", {"amount": 1})) == "success")


def test_kill_switch_stops_retries_and_survives_apply(scenario):
    release, timeouts = threading.Event(), {"timeout_ms": 120_000, "deadline_ms": 180_000}
    scenario.service.set_responses("/orders", MockResponse(status=503, until=release))
    bot = scenario.setup_agent(make_read_tool(**timeouts))
    retrying = bot.call("get_order", wait=0)
    wait_until(scenario.service.get_requests)
    scenario.toolhub.run_command("suspend", "tool", "get_order")
    scenario.apply_and_wait(tools=[make_read_tool(description="Changed.", **timeouts)])
    release.set()
    assert get_outcome(bot.result(retrying)) == "suspended"
    scenario.toolhub.run_command("resume", "tool", "get_order")
    assert "no kill switch" in scenario.toolhub.run_command("resume", "writes", check=False).stderr


@pytest.mark.parametrize("change", ["kill switch", "revoked key"])
def test_change_applies_to_calls_waiting_for_slot(scenario, change):
    release = threading.Event()
    scenario.service.set_responses("/slow", MockResponse({"ok": True}, until=release))
    bot = scenario.setup_agent(
        make_read_tool("slow", "/slow"), make_read_tool(), make_write_tool(), source={"max_concurrency": 1}
    )
    bot.call("slow", wait=0)
    wait_until(scenario.service.get_requests)
    queued = bot.call("refund", wait=0)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(bot.call, "get_order")
        scenario.wait_for_reload()
        if change == "kill switch":
            scenario.get_user_client("ada").post("/kill-switches", json={"scope": "source", "name": "shop"})
            assert get_outcome(bot.result(queued)) == "suspended"
        else:
            revoke_key(actor=CONSOLE_ACTOR, key=Key.objects.get(agent__name="bot"))
        scenario.wait_for_reload()
        release.set()
        assert {get_outcome(future.result()), get_outcome(scenario.create_agent_client().result(queued))} == {
            "suspended" if change == "kill switch" else "forbidden"
        }
    assert len(scenario.service.requests) == 1
