import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import psutil
import pytest
from django.db import connection

from benchmarks.faults import FAULTS, run_faults
from benchmarks.harness import Toolhub, Upstream, wait_until
from benchmarks.mcp_upstream import MCP_FAULTS
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently, run_in_thread
from tests.support.service import MockResponse
from toolhub.execution.coordination.valkey import get_blocking_client


@contextmanager
def stop_server(toolhub, role):
    """Stop the server of `role`. The supervisor is suspended meanwhile, because it would restart the server
    immediately.
    """
    supervisor, [server] = psutil.Process(toolhub.process.pid), toolhub.find_processes(role)
    supervisor.suspend()
    try:
        server.send_signal(signal.SIGINT)
        wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE)
        yield
    finally:
        supervisor.resume()
        connection.close()
        connection.close_pool()
        wait_until(lambda: toolhub.find_processes(role))
        toolhub.wait_until_ready()


def wait_for_restart(toolhub, role, old_processes):
    wait_until(
        lambda: (
            not {process.pid for process in old_processes} & {process.pid for process in toolhub.find_processes(role)}
        )
    )
    toolhub.wait_until_ready()


@pytest.mark.parametrize("role", ["postgres", "valkey-server"])
def test_outage_returns_503_and_recovers(scenario, role):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool())
    bot.call("get_order")
    with stop_server(scenario.toolhub, role):
        time.sleep(1)
        responses = [bot.post_call("get_order"), bot.post_call("refund"), bot.get("/readyz")]
        assert {(r.status_code, r.headers["content-type"]) for r in responses} == {(503, "application/problem+json")}
        assert (bot.get("/healthz").status_code, len(scenario.service.requests)) == (200, 1)
    wait_until(lambda: {r.status_code for r in run_concurrently(lambda _: bot.post_call("get_order"), 8)} == {200})
    assert get_outcome(bot.call("refund", wait=30)) == "success"


def test_response_during_database_outage_is_persisted(scenario):
    release = threading.Event()
    scenario.service.set_responses("/refunds", MockResponse({"refund": 1}, until=release))
    bot = scenario.setup_agent(make_write_tool())
    with ThreadPoolExecutor() as pool:
        future = pool.submit(bot.post_call, "refund", wait=30)
        wait_until(scenario.service.get_requests)
        with stop_server(scenario.toolhub, "postgres"):
            release.set()
            problem = future.result()
    assert problem.status_code == 503
    wait_until(lambda: bot.get(f"/api/v1/calls/{problem.json()['call_id']}?wait=5").json().get("data") == {"refund": 1})
    assert len(scenario.service.requests) == 1


def test_valkey_flush_loses_no_call_approval_or_key(scenario):
    bot = scenario.setup_agent(make_write_tool(), make_write_tool("risky", risk="high"))
    finished = bot.call("refund", {"amount": 1}, key="k")
    with scenario.suspend_processes("calls-worker"):
        queued = [bot.call("refund", {"amount": number}, wait=0) for number in range(2, 6)]
        approved = bot.call("risky")
        scenario.post_decision(approved).raise_for_status()
        wait_until(lambda: get_blocking_client().llen("toolhub-calls"))
        get_blocking_client().flushall()
    assert {get_outcome(bot.result(reply)) for reply in [*queued, approved]} == {"success"}
    assert (bot.call("refund", {"amount": 1}, key="k")["id"], len(scenario.service.requests)) == (finished["id"], 6)


def test_worker_crash_resends_only_reads_and_idempotent_writes(scenario):
    for path in ("/refunds", "/safe", "/orders"):
        scenario.service.set_responses(path, MockResponse(delay=30), MockResponse({"ok": True}))
    limits = {"timeout_ms": 2000, "deadline_ms": 2000}
    bot = scenario.setup_agent(
        make_write_tool(**limits), make_write_tool("safe", "/safe", idempotent=True, **limits), make_read_tool(**limits)
    )
    replies = [bot.call(name, wait=0) for name in ("refund", "safe", "get_order")]
    wait_until(lambda: len(scenario.service.requests) == 3)
    scenario.toolhub.find_processes("calls-worker")[0].kill()
    assert [get_outcome(bot.result(reply, 40)) for reply in replies] == ["outcome_unknown", "success", "success"]
    assert [len(scenario.service.get_requests(path)) for path in ("/refunds", "/safe", "/orders")] == [1, 2, 2]


def test_late_worker_cannot_modify_record(scenario):
    release = threading.Event()
    scenario.service.set_responses("/refunds", MockResponse({"ok": True}, until=release))
    bot = scenario.setup_agent(make_write_tool())
    reply = bot.call("refund", wait=0)
    wait_until(scenario.service.get_requests)
    scenario.execute_sql("UPDATE execution_opencall SET due_at = now() - interval '1 minute'")
    with Toolhub(
        scenario.toolhub.data_directory.with_name("second"), **scenario.toolhub.get_instance_variables()
    ).run_server():
        assert get_outcome(bot.result(reply)) == "outcome_unknown"
    release.set()
    [event] = wait_until(lambda: scenario.get_call_record(reply)["events"])
    assert (event["kind"], event["detail"], get_outcome(bot.result(reply))) == (
        "late_reply",
        {"status": 200},
        "outcome_unknown",
    )


@pytest.mark.parametrize(("role", "tool"), [("calls-worker", "refund"), ("web-process", "get_order")])
def test_sigterm_lets_calls_in_progress_finish(scenario, role, tool):
    for path in ("/refunds", "/orders"):
        scenario.service.set_responses(path, MockResponse({"ok": True}, delay=2.5))
    bot, old_processes = (
        scenario.setup_agent(make_write_tool(), make_read_tool()),
        scenario.toolhub.find_processes(role),
    )
    with ThreadPoolExecutor() as pool:
        future = pool.submit(bot.call, tool, wait=30)
        wait_until(scenario.service.get_requests)
        for process in old_processes:
            process.terminate()
        assert get_outcome(future.result()) == "success"
    wait_for_restart(scenario.toolhub, role, old_processes)


def test_client_disconnect_does_not_cancel_call(scenario, execution_mode):
    scenario.service.set_responses("/orders", MockResponse({"ok": True}, delay=0.6))
    bot = scenario.setup_agent(make_read_tool(**execution_mode))
    with closing(HTTPConnection("127.0.0.1", scenario.toolhub.port)) as caller:
        caller.request("POST", "/api/v1/calls", '{"tool": "get_order"}', {"Authorization": f"Bearer {bot.token}"})
        wait_until(scenario.service.get_requests)
    assert wait_until(scenario.query_calls(status="success").first).upstream_status == 200


def test_readiness_requires_worker(scenario):
    bot = scenario.setup_agent(make_read_tool())
    with scenario.suspend_processes("calls-worker"):
        assert "No worker" in wait_until(lambda: (r := bot.get("/readyz")).status_code == 503 and r.text)
    scenario.toolhub.wait_until_ready()


def test_queued_call_expires_after_one_hour(scenario):
    bot = scenario.setup_agent(make_write_tool())
    with scenario.suspend_processes("calls-worker"):
        reply = bot.call("refund", wait=0)
        scenario.execute_sql("UPDATE execution_opencall SET queued_at = now() - interval '61 minutes'")
    assert (get_outcome(bot.result(reply)), scenario.service.requests) == ("expired", [])


@pytest.mark.timeout(400)
def test_fault_injection_run_violates_no_invariant(tmp_path):
    with Upstream().run_server() as upstream, Toolhub(tmp_path / "data").run_server() as toolhub:
        run = run_in_thread(run_faults, toolhub, upstream, writes=800, seed=7, fault_interval_s=0.05)
    assert set(run.violations.values()) == {0}, run.violations
    assert set(run.outcomes.values()) <= {"success", "outcome_unknown"}
    assert set(+run.faults) == set(FAULTS)
    assert run.mcp_faults.keys() == MCP_FAULTS.keys()
