import math
import threading
import time

from playwright.sync_api import expect

from audit.models import Alert
from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse

DOWN, UP = MockResponse(status=500), MockResponse({"ok": True})


def test_consecutive_failures_open_breaker_in_all_processes(scenario, execution_mode, console):
    scenario.service.set_responses("/orders", *[DOWN] * 10, UP)
    bot = scenario.setup_agent(make_read_tool(retries=0, **execution_mode), make_read_tool("other", "/other"))
    assert [get_outcome(bot.call("get_order")) for _ in range(10)] == ["upstream_error"] * 10
    rejections = run_concurrently(lambda _: bot.call("get_order"), 12)
    assert {(get_outcome(reply), reply["error"]["retry_after_s"] > 0) for reply in rejections} == {
        ("circuit_open", True)
    }
    assert (len(scenario.service.requests), get_outcome(bot.call("other")), wait_until(Alert.objects.first).kind) == (
        10,
        "success",
        "circuit",
    )

    page = console()
    page.goto("/tools/get_order/")
    expect(page.locator("#health")).to_contain_text("Open")
    page.get_by_role("button", name="Reset the breaker").click()
    expect(page.locator("#health")).to_contain_text("Closed")
    assert get_outcome(bot.call("get_order")) == "success"


def test_breaker_counts_only_consecutive_service_failures(scenario):
    scenario.service.set_responses("/orders", DOWN, UP, DOWN, *[MockResponse(status=404)] * 3, UP)
    bot = scenario.setup_agent(make_read_tool(retries=0, breaker={"failures": 2}))
    for number in range(6):
        bot.call("get_order", {"order_id": str(number)}), bot.call("get_order", {"order_id": number})
    assert get_outcome(bot.call("get_order")) == "success"


def test_half_open_breaker_sends_one_probe(scenario):
    release = threading.Event()
    scenario.service.set_responses("/orders", DOWN, DOWN, MockResponse({"ok": True}, until=release), UP)
    bot = scenario.setup_agent(make_read_tool(retries=0, breaker={"failures": 1, "cooldown_s": 1}))
    bot.call("get_order")
    time.sleep(1.05)
    assert [get_outcome(bot.call("get_order")) for _ in range(2)] == ["upstream_error", "circuit_open"]
    time.sleep(1.05)
    assert scenario.get_user_client("ada").get("/breakers/get_order").json()["state"] == "half_open"
    probe = bot.call("get_order", wait=0)
    wait_until(lambda: len(scenario.service.requests) == 3)
    assert set(run_concurrently(lambda _: get_outcome(bot.call("get_order")), 8)) == {"circuit_open"}
    release.set()
    assert [get_outcome(bot.result(probe)), get_outcome(bot.call("get_order"))] == ["success"] * 2


def test_approved_call_waits_for_breaker_to_close(scenario):
    scenario.service.set_responses("/refunds", DOWN, UP)
    policy = {"name": "p", "tools": ["refund"], "when": "args.amount > 5"}
    bot = scenario.setup_agent(make_write_tool(breaker={"failures": 1}), policies=[policy])
    bot.call("refund", {"amount": 1})
    assert get_outcome(bot.call("refund", {"amount": 2})) == "circuit_open"
    held = bot.call("refund", {"amount": 9})
    scenario.post_decision(held)
    assert get_outcome(bot.result(held, 0.5)) == "pending"
    scenario.get_user_client("ada").post("/breakers/refund/reset")
    assert get_outcome(bot.result(held)) == "success"


def test_tool_page_suggests_twice_p99_timeout(scenario, console):
    bot = scenario.setup_agent(make_read_tool("measured"))
    replies = [bot.call("measured") for _ in range(20)]
    slowest = max(scenario.get_call_record(reply)["upstream_ms"] for reply in replies)
    page = console()
    page.goto("/tools/measured/")
    expect(page.locator("#health")).to_contain_text(f"Suggested timeout: {math.ceil(2 * slowest)} ms")
