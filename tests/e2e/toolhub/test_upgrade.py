"""The released version writes an instance, and the working tree opens its data directory and its backup."""

import json

import psycopg
import yaml

from benchmarks.harness import Toolhub, wait_until
from tests.support.scenario import AgentClient, ApiClient, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

SOURCE_TOKEN = "source-token-1234"
PIN = "pin-00998877"
PAYMENT = {"amount": {"type": "number"}, "pin": {"type": "string"}}


def build_configuration(base_url):
    return {
        "sources": [
            {"name": "shop", "base_url": base_url, "allow_private_network": True, "headers": {"X-Token": SOURCE_TOKEN}}
        ],
        "tools": [
            make_read_tool(),
            make_write_tool(),
            make_write_tool("pay", "/payments", PAYMENT, risk="high", secret_parameters=["pin"]),
            make_write_tool("ship", "/shipments", timeout_ms=2000, deadline_ms=2000),
        ],
        "workflows": [
            {
                "name": "check_and_pay",
                "description": "Reads an order and pays.",
                "steps": [
                    {"id": "order", "tool": "get_order"},
                    {"id": "payment", "tool": "pay", "after": ["order"], "arguments": {"amount": 77}},
                ],
            }
        ],
        "roles": [
            {
                "name": "support",
                "grants": [
                    {"tools": ["*"]},
                    {
                        "tools": ["refund"],
                        "totals": {"refunded": {"sum": "args.amount", "within_s": 86_400}},
                        "require": "totals.refunded <= 100.0",
                    },
                ],
            }
        ],
        "agents": [{"name": "bot", "roles": ["support"]}],
        "users": [{"name": "ada", "groups": ["admins"]}, {"name": "rita", "groups": ["reviewers"]}],
    }


def export_calls(toolhub):
    calls = map(json.loads, toolhub.run_command("audit", "export").stdout.splitlines())
    return {call["id"]: call for call in calls if call["status"] != "pending"}


def assert_calls_unchanged(toolhub, expected_calls):
    """A later version may add fields."""
    calls = export_calls(toolhub)
    assert {
        call_id: {field: calls[call_id][field] for field in expected} for call_id, expected in expected_calls.items()
    } == expected_calls


def assert_log_verifies(toolhub, checkpoint):
    assert "intact" in toolhub.run_command("audit", "verify", "--checkpoint", str(checkpoint)).stderr


def iter_missing_paths(released, current, path=()):
    """Yield the paths of the values in the OpenAPI document `released` that `current` changed or removed."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            # The enum id is a hash of the values, so it changes when one is added.
            if key not in ("description", "summary", "x-spec-enum-id") or not isinstance(value, str):
                yield from iter_missing_paths(value, current.get(key), (*path, key))
    elif isinstance(released, list) and isinstance(current, list):
        yield from (
            (*path, index)
            for index, item in enumerate(released)
            if all(any(iter_missing_paths(item, candidate, path)) for candidate in current)
        )
    elif released != current:
        yield path


def list_tables(toolhub):
    with psycopg.connect(toolhub.get_instance_variables()["DATABASE_URL"]) as database:
        return set(database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))


def test_released_instance_upgrades_and_verifies(released_toolhub, service, tmp_path, monkeypatch):
    # Celery puts the working directory on the import path, where the released worker would find the working tree.
    monkeypatch.chdir(tmp_path)
    service.set_responses("/orders", MockResponse({"order_id": "A-1", "amount": 0.1}))
    service.set_responses("/shipments", MockResponse(disconnect=True))
    backup, checkpoint = tmp_path / "released.backup", tmp_path / "checkpoint.json"
    released = Toolhub(tmp_path / "data", PYTHONPATH="")
    released.program = [str(released_toolhub)]
    with released.run_server("--web-workers", "1"):
        released.apply_configuration(build_configuration(service.url))
        agent_key = released.create_key("bot")
        admin_key, reviewer_key = (
            released.run_command("key", "create", "--user", name).stdout.strip() for name in ("ada", "rita")
        )
        with (
            AgentClient(released.url, agent_key) as bot,
            ApiClient(f"{released.url}/api/v1/manage", reviewer_key) as reviewer,
        ):
            released_document, released_tables = bot.get("/api/schema").json(), list_tables(released)
            order = bot.call("get_order", {"order_id": "A-1"}, conversation="chat-1", request="Where is A-1?")
            explicit = bot.call("refund", {"amount": 40.5}, key="refund-1", wait=30)
            assert get_outcome(bot.call("refund", {"amount": 30}, wait=30)) == "success"
            unknown = bot.call("ship", wait=30)
            approved, rejected, held = (bot.call("pay", {"amount": amount, "pin": PIN}) for amount in (1, 2, 3))
            reviewer.post(f"/approvals/{approved['id']}/approve", json={"comment": "Checked."}).raise_for_status()
            reviewer.post(f"/approvals/{rejected['id']}/reject", json={"comment": "Too much."}).raise_for_status()
            finished = [bot.result(reply) for reply in (order, explicit, unknown, approved, rejected)]
            assert list(map(get_outcome, finished)) == ["success", "success", "outcome_unknown", "success", "rejected"]
            run = bot.call("check_and_pay", wait=0)
            wait_until(lambda: released.count_rows("approvals_approvalrequest WHERE state = 'pending'") == 2)
            assert get_outcome(bot.call("get_order", subject="u2")) == "success"
            assert get_outcome(bot.call("get_order", subject="u3")) == "success"
        released.run_command("audit", "erase", "u3")
        seal_count = released.count_rows("audit_seal")
        released.run_command("backup", str(backup))
        wait_until(lambda: released.count_rows("audit_seal") > seal_count)
        expected_calls, expected_configuration = export_calls(released), released.run_command("export").stdout
    request_count = len(service.requests)

    restored = Toolhub(tmp_path / "restored")
    assert "settle: 3" in restored.run_command("restore", str(backup)).stderr
    assert_calls_unchanged(restored, expected_calls)
    assert "intact" in restored.run_command("audit", "verify").stderr

    checkpoint.write_bytes((released.data_directory / "checkpoint.json").read_bytes())
    with (
        Toolhub(released.data_directory).run_server("--web-workers", "1") as upgraded,
        AgentClient(upgraded.url, agent_key) as bot,
        ApiClient(f"{upgraded.url}/api/v1/manage", reviewer_key) as reviewer,
        ApiClient(f"{upgraded.url}/api/v1/manage", admin_key) as admin,
    ):
        assert list(iter_missing_paths(released_document, bot.get("/api/schema").json())) == []
        assert released_tables <= list_tables(upgraded)
        assert_log_verifies(upgraded, checkpoint)
        assert_calls_unchanged(upgraded, expected_calls)
        assert yaml.safe_load(upgraded.run_command("export").stdout) == yaml.safe_load(expected_configuration)
        for expected in finished:
            reply = bot.result(expected)
            assert {field: reply[field] for field in expected} == expected
        assert [call["id"] for call in admin.get("/calls?argument=A-1").json()["results"]] == [order["id"]]

        replay = bot.call("refund", {"amount": 40.5}, key="refund-1")
        assert (replay["id"], replay["replayed"]) == (explicit["id"], True)
        assert get_outcome(bot.call("refund", {"amount": 29.6}, wait=30)) == "forbidden"
        assert get_outcome(bot.call("ship")) == "duplicate"
        assert len(service.requests) == request_count
        assert get_outcome(bot.call("refund", {"amount": 29.5}, wait=30)) == "success"

        for approval in reviewer.get("/approvals?state=pending").json()["results"]:
            reviewer.post(f"/approvals/{approval['id']}/approve", json={}).raise_for_status()
        assert [get_outcome(bot.result(reply, wait=60)) for reply in (held, run)] == ["success", "success"]
        payments = sorted(
            (request.json for request in service.get_requests("/payments")), key=lambda body: body["amount"]
        )
        assert payments == [{"amount": 1, "pin": PIN}, {"amount": 3, "pin": PIN}, {"amount": 77}]
        assert {request.headers["x-token"] for request in service.requests} == {SOURCE_TOKEN}

        reviewer.post(f"/unknown-outcomes/{unknown['id']}/settle", json={"outcome": "happened"}).raise_for_status()
        assert get_outcome(bot.result(unknown)) == "success"
        upgraded.run_command("audit", "erase", "u1")
        assert_log_verifies(upgraded, checkpoint)
        assert {call["subject"] for call in export_calls(upgraded).values()} == {"[erased]", "u2", "u3"}
        assert upgraded.count_rows("audit_callevent WHERE comment <> ''") == 0
        assert upgraded.count_rows("audit_change WHERE name = 'u3'") == 1
        upgraded.run_command("audit", "erase", "u3")
        assert (
            upgraded.count_rows("audit_change WHERE name = 'u3'")
            + upgraded.count_rows("audit_call WHERE subject = 'u3'")
            == 0
        )
    upgraded.run_command("rotate-key")
    assert_log_verifies(upgraded, checkpoint)
    assert "Traceback" not in upgraded.log.read_text()
