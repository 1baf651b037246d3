import threading
import time
from itertools import pairwise

import pytest

from benchmarks.harness import find_free_port, wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse, MockService


def get_request_intervals(scenario):
    return [later.at - earlier.at for earlier, later in pairwise(scenario.service.requests)]


def test_failing_read_is_attempted_four_times_with_backoff(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"trace": "internal detail"}, 503))
    reply = scenario.setup_agent(make_read_tool(**execution_mode)).call("get_order")
    assert (get_outcome(reply), reply["attempts"], reply["error"]["retryable"], reply["data"]) == (
        "upstream_error",
        4,
        True,
        None,
    )
    assert "4 tries" in reply["content"] and "internal" not in reply["content"]
    assert all(
        interval >= minimum
        for interval, minimum in zip(get_request_intervals(scenario), (0.24, 0.48, 0.96), strict=True)
    )
    assert [attempt["status"] for attempt in scenario.get_call_record(reply)["tries"]] == [503] * 4


@pytest.mark.parametrize(
    "failure",
    [MockResponse(status=408), MockResponse(status=429), MockResponse(disconnect=True), MockResponse(delay=5)],
    ids=str,
)
def test_read_succeeds_on_retry(scenario, failure):
    scenario.service.set_responses("/orders", failure, MockResponse({"ok": True}))
    reply = scenario.setup_agent(make_read_tool(timeout_ms=500)).call("get_order")
    assert (get_outcome(reply), reply["attempts"]) == ("success", 2)


def test_retry_after_is_honored_or_returned(scenario):
    scenario.service.set_responses(
        "/orders",
        MockResponse(status=429, headers={"Retry-After": "1"}),
        MockResponse(status=503, headers={"Retry-After": "9" * 400}),
    )
    reply = scenario.setup_agent(make_read_tool()).call("get_order")
    assert (reply["attempts"], reply["error"]["retry_after_s"]) == (2, 86_400)
    assert get_request_intervals(scenario)[0] >= 1


def test_timeout_covers_body_and_deadline_covers_attempts(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"late": True}, body_delay=10))
    reply = scenario.setup_agent(make_read_tool(deadline_ms=1000, **execution_mode), source={"timeout_ms": 400}).call(
        "get_order"
    )
    assert (get_outcome(reply), reply["attempts"]) == ("timeout", 2)


def test_idempotent_write_retries_reuse_upstream_key(scenario):
    scenario.service.set_responses(
        "/refunds", MockResponse(status=500), MockResponse(disconnect=True), MockResponse({"ok": True})
    )
    reply = scenario.setup_agent(make_write_tool(idempotent=True)).call("refund")
    assert (get_outcome(reply), [request.headers["idempotency-key"] for request in scenario.service.requests]) == (
        "success",
        [reply["id"]] * 3,
    )


def test_unsent_write_is_retried(scenario):
    port, started = find_free_port(), []
    bot = scenario.setup_agent(make_write_tool(), source={"base_url": f"http://127.0.0.1:{port}"})
    failed = bot.call("refund")
    assert (get_outcome(failed), failed["attempts"], "Nothing was changed" in failed["content"]) == (
        "upstream_error",
        4,
        True,
    )
    threading.Timer(0.4, lambda: started.append(MockService(port))).start()
    assert (get_outcome(bot.call("refund")), len(started[0].requests)) == ("success", 1)
    started[0].close()


def test_slow_write_returns_pending_then_result(scenario):
    release = threading.Event()
    scenario.service.set_responses("/refunds", MockResponse({"refund": 1}, until=release))
    bot = scenario.setup_agent(make_write_tool())
    started = time.monotonic()
    pending = bot.call("refund")
    assert (get_outcome(pending), time.monotonic() - started >= 5) == ("pending", True)
    release.set()
    assert bot.result(pending)["data"] == {"refund": 1}


@pytest.mark.parametrize("wait", [0, 0.2])
def test_pending_read_result_can_be_fetched(scenario, wait):
    release = threading.Event()
    scenario.service.set_responses("/orders", MockResponse({"order": 1}, until=release))
    bot = scenario.setup_agent(make_read_tool())
    pending = bot.call("get_order", wait=wait)
    assert (get_outcome(pending), scenario.get_call_record(pending)["status"]) == ("pending", "pending")
    wait_until(scenario.service.get_requests)
    release.set()
    assert bot.result(pending)["data"] == {"order": 1}
