import csv
import hashlib
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.db import DatabaseError, connection, transaction

from audit.models import Call, CallPayload, Change
from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.execution.models import OpenCall
from toolhub.execution.tasks import run_maintenance


def test_call_record_contains_all_fields(scenario):
    scenario.service.set_responses("/refunds", MockResponse({"refund": 7}, 201))
    bot = scenario.setup_agent(
        make_write_tool(cost=0.02), grants=[{"tools": ["refund"], "require": "args.amount < 10"}]
    )
    reply = bot.call("refund", {"amount": "5"}, conversation="c1", key="k1", request="My money back, please.")
    record = scenario.get_call_record(reply)
    assert abs(datetime.fromisoformat(record["at"]) - datetime.now(UTC)) < timedelta(minutes=1)
    assert 0 < record["tries"][0]["ms"] == record["upstream_ms"] < record["duration_ms"]
    expected = {
        "agent": "bot",
        "subject": "u1",
        "conversation": "c1",
        "tool": "refund",
        "version": 1,
        "request": "My money back, please.",
        "arguments_sent": {"amount": "5"},
        "arguments": {"amount": 5},
        "repairs": ["amount: read from a string"],
        "decisions": [{"outcome": "allowed", "by": "role support, grant 1", "rule": "args.amount < 10"}],
        "attempts": 1,
        "upstream_status": 201,
        "status": "success",
        "result": {"refund": 7},
        "content": reply["content"],
        "cost": 0.02,
        "idempotency_key": "k1",
    }
    assert {name: record[name] for name in expected} == expected


def test_write_is_committed_before_upstream_request(scenario):
    stages = []

    def capture_stage(request):
        stages.extend(OpenCall.objects.filter(pk=request.headers["idempotency-key"]).values_list("stage", flat=True))
        connection.close()
        return MockResponse({})

    scenario.service.set_responses("/refunds", capture_stage)
    scenario.setup_agent(make_write_tool()).call("refund")
    assert stages == ["sending"]


@pytest.mark.parametrize("tool", ["get_order", "refund", "missing"])
def test_reply_waits_for_record_commit(scenario, tool):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool())
    with ThreadPoolExecutor() as pool:
        with transaction.atomic():
            scenario.execute_sql("LOCK audit_call IN SHARE MODE")
            future = pool.submit(bot.call, tool)
            time.sleep(0.7)
            assert not future.done()
        assert Call.objects.filter(pk=future.result()["id"]).exists()


def test_rejected_row_does_not_fail_batch(scenario):
    bot = scenario.setup_agent(make_read_tool())
    scenario.execute_sql("ALTER TABLE audit_call ADD CONSTRAINT poisoned CHECK (subject <> 'poison')")
    try:
        responses = run_concurrently(
            lambda number: bot.post_call("get_order", subject="poison" if number % 10 == 0 else "u1"), 40
        )
    finally:
        scenario.execute_sql("ALTER TABLE audit_call DROP CONSTRAINT poisoned")
    assert [response.status_code for response in responses] == [503, *[200] * 9] * 4


def test_records_are_immutable_and_survive_agent_deletion(scenario):
    reply = scenario.setup_agent(make_read_tool()).call("get_order")
    for rows in (Call.objects.filter(pk=reply["id"]), CallPayload.objects.filter(pk=reply["id"]), Change.objects.all()):
        with pytest.raises(DatabaseError):
            rows.delete()
    with pytest.raises(DatabaseError):
        Call.objects.filter(pk=reply["id"]).update(status="error")
    scenario.get_user_client("ada").delete("/agents/bot").raise_for_status()
    assert scenario.get_call_record(reply)["agent"] == "bot"


def test_payload_digest_is_salted(scenario):
    reply = scenario.setup_agent(make_read_tool()).call("get_order", {"order_id": "订单"})
    [(salt, body, digest)] = scenario.execute_sql(
        "SELECT salt, body, payload_digest FROM audit_call JOIN audit_callpayload USING (id) WHERE id = %s", reply["id"]
    )
    assert hashlib.sha256(salt + body.encode()).digest() == digest


def test_maintenance_creates_future_partitions(scenario):
    last = scenario.execute_sql("SELECT max(tablename) FROM pg_tables WHERE tablename ~ '^audit_call_[0-9]'")[0][0]
    assert last >= f"audit_call_{datetime.now(UTC) + timedelta(days=150):%Y_%m}"
    scenario.execute_sql(f"DROP TABLE {last}")
    run_maintenance.delay()
    wait_until(lambda: scenario.execute_sql("SELECT to_regclass(%s)", last)[0][0])


def test_change_records_actor_time_before_and_after(scenario):
    scenario.setup_agent(make_read_tool())
    scenario.get_user_client("ada").patch("/agents/bot", json={"roles": []})
    change = scenario.get_user_client("anna").get("/changes?kind=agent&name=bot").json()["results"][0]
    assert (change["actor"], change["via"], change["action"], bool(change["at"])) == ("ada", "api", "updated", True)
    assert (change["before"], change["after"]) == (
        {"name": "bot", "roles": ["support"], "owner": "ada"},
        {"name": "bot", "owner": "ada"},
    )


def test_calls_can_be_filtered(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(risk="high"))
    started = datetime.now(UTC).isoformat()
    ok, bad, held = bot.call("get_order", conversation="x"), bot.call("get_order", [], subject="u2"), bot.call("refund")

    def search_call_ids(**filters):
        return [
            row["id"]
            for row in scenario.get_user_client("anna")
            .get("/calls", params={"since": started, **filters})
            .json()["results"]
        ]

    assert search_call_ids() == [held["id"], bad["id"], ok["id"]]
    assert [
        search_call_ids(conversation="x"),
        search_call_ids(subject="u2"),
        search_call_ids(error_code="invalid_arguments"),
        search_call_ids(status="pending"),
    ] == [[reply["id"]] for reply in (ok, bad, bad, held)]
    assert scenario.get_user_client("anna").get("/calls?status=great").status_code == 422


def test_export_includes_all_calls_and_escapes_formulas(scenario):
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(risk="high"))
    replies = [bot.call("get_order", {"order_id": "a\nb"}, subject="=1+1"), bot.call("@cmd"), bot.call("refund")]
    lines = {
        row["id"]: row for row in map(json.loads, scenario.toolhub.run_command("audit", "export").stdout.splitlines())
    }
    assert [lines[reply["id"]]["error_code"] or lines[reply["id"]]["status"] for reply in replies] == list(
        map(get_outcome, replies)
    )
    table = {
        row["id"]: row
        for row in csv.DictReader(
            io.StringIO(scenario.toolhub.run_command("audit", "export", "--format", "csv").stdout)
        )
    }
    first, second = (table[reply["id"]] for reply in replies[:2])
    assert (first["subject"], json.loads(first["arguments"]), second["tool"]) == (
        "'=1+1",
        {"order_id": "a\nb"},
        "'@cmd",
    )
