import time
import uuid
from contextlib import contextmanager

import pytest
from django.db import transaction
from msgspec.structs import replace

from approvals.proof import find_tampered_requests
from audit.checkpoints import build_latest_checkpoint, read_checkpoint
from audit.leaves import parse_call
from audit.macs import VERSION_2_PREFIX, build_call_mac_input
from audit.models import Alert, Call, CallEvent, Change, Seal
from audit.records import METADATA_AS_JSON
from audit.sealing import seal_next_batch
from audit.verification import verify_audit_log
from benchmarks.harness import wait_until
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.scenario import FILE_ACTOR, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.calls.erasure import Retention, apply_retention, erase_subject, set_retention
from toolhub.common.ids import generate_id
from toolhub.execution.coordination.valkey import get_blocking_client
from toolhub.execution.models import CallEntry

COPY_ROW_SQL = (
    "CREATE TEMP TABLE f AS SELECT * FROM {0} WHERE id = '{1}'; UPDATE f SET {2}; INSERT INTO {0} TABLE f; DROP TABLE f"
)
CURRENT_TXID_SQL = "txid = pg_current_xact_id()"
TAMPERINGS = {
    "a fact": ("UPDATE audit_call SET agent = 'other' WHERE id = '{call}'", "changed: call {call}"),
    **{
        f"{column} set to {value}": (
            f"UPDATE audit_call SET {column} = {value} WHERE id = '{{call}}'",
            "changed: call {call}",
        )
        for column in ("subject", "conversation", "idempotency_key")
        for value in ("'other'", "''")
    },
    "swapped ids": (
        "UPDATE audit_call SET subject = conversation, conversation = subject WHERE id = '{call}'",
        "changed: call {call}",
    ),
    "a forged redaction": (
        "UPDATE audit_call SET subject = '[erased]', redaction_mac = stamp WHERE id = '{call}';"
        "DELETE FROM audit_callpayload WHERE id = '{call}'",
        "changed: call {call}",
    ),
    "a blanked comment": ("UPDATE audit_callevent SET comment = '' WHERE id = {event}", "changed: decision {event}"),
    "a time": ("UPDATE audit_call SET at = at + interval '1 us' WHERE id = '{call}'", "changed: call {call}"),
    "a payload": ("UPDATE audit_callpayload SET body = '{{}}' WHERE id = '{call}'", "payload changed: call {call}"),
    "a payload with its digest": (
        "UPDATE audit_callpayload SET body = '{{}}', salt = '' WHERE id = '{call}';"
        "UPDATE audit_call SET payload_digest = sha256('{{}}') WHERE id = '{call}'",
        "changed: call {call}",
    ),
    "a removed payload": ("DELETE FROM audit_callpayload WHERE id = '{call}'", "payload removed: call {call}"),
    "a removed call": ("DELETE FROM audit_call WHERE id = '{call}'", "removed: call {call}"),
    "a moved call": (f"UPDATE audit_call SET {CURRENT_TXID_SQL} WHERE id = '{{call}}'", "removed: call {call}"),
    "a decision": ("UPDATE audit_callevent SET actor = 'remy' WHERE id = {event}", "changed: decision {event}"),
    "a removed decision": ("DELETE FROM audit_callevent WHERE id = {event}", "removed: decision {event}"),
    "a change": ("UPDATE audit_change SET after = '{{}}' WHERE id = {change}", "changed: change {change}"),
    "a time past reading": ("UPDATE audit_change SET at = 'infinity' WHERE id = {change}", "changed: change {change}"),
    "a broken erasure": (
        "UPDATE audit_change SET action = 'erased', after = 'oops' WHERE id = {change}",
        "changed: change {change}",
    ),
    "a call in the past": (
        COPY_ROW_SQL.format("audit_call", "{call}", "id = '{new}'"),
        "inserted: call {new}",
    ),
    "a new call": (
        COPY_ROW_SQL.format("audit_call", "{call}", "id = '{new}', " + CURRENT_TXID_SQL),
        "inserted, or changed before it was sealed: call {new}",
    ),
    "a copied decision": (
        COPY_ROW_SQL.format("audit_callevent", "{event}", f"id = -5, {CURRENT_TXID_SQL}"),
        "inserted: decision -5",
    ),
    "a forged erasure": (
        "INSERT INTO audit_change (actor, via, action, kind, name, after) "
        "VALUES ('a', 'api', 'erased', 'subject', 'u1', '{{\"before\": \"{new}\"}}');"
        "DELETE FROM audit_callpayload WHERE id = '{call}'",
        "payload removed: call {call}",
    ),
    "a seal": ("UPDATE audit_seal SET leaves = '' WHERE number = {seal}", "changed or inserted: seal {seal}"),
    "the tail": (
        "DELETE FROM audit_call WHERE id = '{call}'; DELETE FROM audit_seal WHERE number >= {seal}",
        "cut off: the chain no longer holds seal {seal}",
    ),
}
TAMPERINGS_AFTER_ERASURE = {
    "UPDATE audit_call SET subject = 'other' WHERE id = '{call}'": "changed: call {call}",
    "UPDATE audit_call SET conversation = '' WHERE id = '{call}'": "changed: call {call}",
    "UPDATE audit_call SET status = 'error' WHERE id = '{call}'": "changed: call {call}",
    "UPDATE audit_call SET redaction_mac = NULL WHERE id = '{call}'": "changed: call {call}",
    "INSERT INTO audit_callpayload (id, salt, body) VALUES ('{call}', '', '{{}}')": "payload changed: call {call}",
    "UPDATE audit_callevent SET comment = 'Forged.' WHERE id = {event}": "changed: decision {event}",
    "UPDATE audit_callevent SET actor = 'remy' WHERE id = {event}": "changed: decision {event}",
    "DELETE FROM audit_change WHERE id > {change}": "erased without a record: call {call}",
}
AUDIT_TABLES = ("audit_call", "audit_callpayload", "audit_callevent", "audit_change", "audit_seal")


@pytest.fixture
def approved(scenario):
    bot = scenario.setup_agent(make_write_tool(risk="high", cost=0.000000015))
    identity = {name: make_unique_name(name) for name in ("subject", "conversation", "key")}
    held = bot.call("refund", {"order_id": 'é \\ "', "amount": 5}, **identity)
    scenario.post_decision(held, comment="Fine.")
    return bot.result(held)


def test_records_are_sealed_and_verify_against_checkpoint(scenario, approved):
    wait_until(
        lambda: any(
            uuid.UUID(approved["id"]).bytes in bytes(seal.leaves) for seal in Seal.objects.order_by("-number")[:5]
        ),
        15,
    )
    checkpoint = read_checkpoint(scenario.get_user_client("anna").get("/trail/checkpoint").content, "the API")
    assert verify_audit_log([checkpoint]).findings == []


@pytest.fixture
def audit_ids(scenario, approved):
    """Suspend the scheduler, seal the audit log, and yield the ids that the tampering statements use."""
    with scenario.suspend_processes("scheduler"):
        wait_until(lambda: not get_blocking_client().llen("toolhub-jobs"))
        drain_consumers()
        time.sleep(0.5)
        newest = {
            "seal": build_latest_checkpoint().seal,
            "event": CallEvent.objects.last().pk,
            "change": Change.objects.first().pk,
        }
        yield {"call": approved["id"], "new": generate_id(), **newest}


@contextmanager
def apply_tampering(scenario, statement, ids):
    """Run `statement`, then restore the recent rows from copies, because the instance is shared."""
    recent = {table: "number >= {seal}".format(**ids) if table == "audit_seal" else "true" for table in AUDIT_TABLES}
    recent |= dict.fromkeys(AUDIT_TABLES[:2], "id IN ('{call}', '{new}')".format(**ids))
    recent |= {
        "audit_change": "id >= {change}".format(**ids),
        "audit_callevent": "id IN ({event}, -5)".format(**ids),
    }
    for table, condition in recent.items():
        scenario.execute_sql(f"CREATE TEMP TABLE kept_{table} AS SELECT * FROM {table} WHERE {condition}")
    scenario.execute_sql("SET session_replication_role = replica")
    try:
        scenario.execute_sql(statement.format(**ids))
        yield
    finally:
        for table, condition in recent.items():
            scenario.execute_sql(
                f"DELETE FROM {table} WHERE {condition};INSERT INTO {table} TABLE kept_{table}; DROP TABLE kept_{table}"
            )
        scenario.execute_sql("RESET session_replication_role")


def test_verify_reports_each_tampering_type(scenario, audit_ids):
    checkpoint = build_latest_checkpoint()
    for kind, (statement, finding) in TAMPERINGS.items():
        with apply_tampering(scenario, statement, audit_ids):
            if kind == "a new call":
                wait_until(lambda: seal_next_batch() or Alert.objects.filter(kind="tampering").exists())
            findings = verify_audit_log([checkpoint]).findings
        assert any(actual.startswith(finding.format(**audit_ids)) for actual in findings), (kind, findings)
    assert verify_audit_log([checkpoint]).findings == []


def test_verify_reports_tampering_with_erased_records(scenario, audit_ids):
    erase_subject(actor=FILE_ACTOR, subject=Call.objects.get(pk=audit_ids["call"]).subject)
    drain_consumers()
    for statement, finding in TAMPERINGS_AFTER_ERASURE.items():
        with apply_tampering(scenario, statement, audit_ids):
            assert finding.format(**audit_ids) in verify_audit_log().findings, statement
    assert verify_audit_log().findings == []


def test_erasure_does_not_conceal_earlier_tampering(scenario, audit_ids):
    statement = (
        "UPDATE audit_call SET conversation = 'other' WHERE id = '{call}';"
        "UPDATE audit_callevent SET comment = 'Forged.' WHERE id = {event};"
        "UPDATE approvals_approvalrequest SET state = 'rejected' WHERE id = '{call}'"
    )
    # The erasure's change record must outlive `apply_tampering`, which restores the changes from this id on.
    with apply_tampering(scenario, statement, audit_ids | {"change": 2**62}):
        erase_subject(actor=FILE_ACTOR, subject=Call.objects.get(pk=audit_ids["call"]).subject)
        assert verify_audit_log().findings == [
            f"changed: call {audit_ids['call']}",
            f"changed: decision {audit_ids['event']}",
        ]
        assert f"changed or inserted: approval request {audit_ids['call']}" in find_tampered_requests()


def test_key_holder_cannot_rewrite_sealed_call_metadata(scenario, audit_ids):
    erase_subject(actor=FILE_ACTOR, subject=Call.objects.get(pk=audit_ids["call"]).subject)
    drain_consumers()
    [row] = scenario.execute_sql(
        f"SELECT {METADATA_AS_JSON}, payload_digest, stamp FROM audit_call c WHERE id = %s", audit_ids["call"]
    )
    metadata, macs = parse_call(*row, None)
    forged_input = build_call_mac_input(replace(metadata, tool="other"), macs.mac_input.salt)
    for mac in (macs.mac, macs.mac.removeprefix(VERSION_2_PREFIX)):
        columns = f"stamp = '\\x{mac.hex()}', redaction_mac = '\\x{forged_input.compute_redaction_mac(mac).hex()}'"
        with apply_tampering(
            scenario, f"UPDATE audit_call SET tool = 'other', {columns} WHERE id = '{{call}}'", audit_ids
        ):
            assert verify_audit_log().findings == [f"changed: call {audit_ids['call']}"]


def test_erasure_deletes_salts(scenario, approved):
    call, event = Call.objects.get(pk=approved["id"]), CallEvent.objects.get(call_id=approved["id"])
    salts = [bytes(call.payload_digest).hex(), bytes(event.salt).hex()]
    erase_subject(actor=FILE_ACTOR, subject=call.subject)
    stored = scenario.dump_database()
    assert (bytes(call.stamp).hex() in stored, [salt in stored for salt in salts]) == (True, [False, False])


@pytest.mark.parametrize(
    "forgery", ["state = 'rejected'", "arguments = '{}'", "summary = tool, reasons = '[]'", "conversation = ''"]
)
def test_modified_approval_request_is_reported(scenario, approved, forgery):
    assert not [finding for finding in find_tampered_requests() if approved["id"] in finding]
    with transaction.atomic():
        scenario.execute_sql(f"UPDATE approvals_approvalrequest SET {forgery} WHERE id = '{approved['id']}'")
        assert f"changed or inserted: approval request {approved['id']}" in find_tampered_requests()
        transaction.set_rollback(True)


def test_deleted_approval_request_is_reported(scenario, approved):
    with transaction.atomic():
        scenario.execute_sql(f"DELETE FROM approvals_approvalrequest WHERE id = '{approved['id']}'")
        assert f"removed: approval request {approved['id']}" in find_tampered_requests()
        transaction.set_rollback(True)


def test_end_user_comment_is_shown_then_erased(scenario):
    subject, marker, ada = make_unique_name("subject"), make_unique_name("word"), scenario.get_user_client("ada")
    scenario.setup_agent(make_write_tool(), policies=[{"name": "p", "tools": ["*"], "stages": [{"by": "user"}]}])
    host = scenario.create_agent_client(may_confirm=True)
    held = host.call("refund", subject=subject)
    host.post(f"/api/v1/calls/{held['id']}/confirm", json={"approve": False, "comment": marker})
    assert marker in host.result(held)["content"]
    assert CallEntry.objects.get(pk=held["id"]).list_events()[0].comment == marker
    assert [ada.post("/trail/erase", json={"subject": s}).status_code for s in (subject + " ", subject)] == [404, 200]
    assert marker not in scenario.dump_database()
    assert not [finding for finding in find_tampered_requests() if held["id"] in finding]


def test_erase_subject_removes_copies_and_keeps_chain_valid(scenario):
    subject, marker = make_unique_name("subject"), make_unique_name("word")
    scenario.service.set_responses("/orders", MockResponse({"note": marker}))
    bot = scenario.setup_agent(
        make_read_tool(cache_ttl_s=600),
        make_write_tool(),
        policies=[{"name": "p", "tools": ["refund"], "summary": "Refund {order_id}"}],
    )
    other_reply = bot.call("get_order", {"order_id": "kept"}, subject="someone", conversation=None)
    scenario.service.set_responses("/orders", MockResponse({"note": marker + "x"}))
    bot.call("get_order", {"order_id": marker + "x"}, subject=subject, request=marker + "x")
    bot.post("/api/v1/conversations/c/requests", json={"request": marker + "x"}, headers={"Toolhub-Subject": subject})
    held, ada = bot.call("refund", {"order_id": marker + "x"}, subject=subject), scenario.get_user_client("ada")
    assert ada.post("/trail/erase", json={"subject": subject}).status_code == 409
    scenario.post_decision(held)
    bot.result(held)
    drain_consumers()
    assert ada.post("/trail/erase", json={"subject": subject}).json() == {"calls": 2}
    assert (marker + "x" in scenario.dump_database(), get_blocking_client().keys("toolhub:cache:*")) == (False, [])
    assert ada.get(f"/calls?argument={marker}x").json()["results"] == []
    assert (scenario.get_call_record(other_reply)["result"], verify_audit_log().findings) == ({"note": marker}, [])
    assert "erased" in bot.result(held)["content"]


def test_retention_removes_expired_data_and_keeps_chain_valid(scenario):
    tool, now = make_unique_name("tool"), time.time()
    store_records(build_call_record(now - days * 86_400, tool, arguments={"age": days}) for days in (100, 250, 400))
    drain_consumers()
    try:
        scenario.get_user_client("ada").put(
            "/trail/retention", json={"keep_payloads_days": 200, "keep_calls_days": 300}
        ).raise_for_status()
        apply_retention()
    finally:
        set_retention(actor=FILE_ACTOR, periods=Retention())
    assert [call.payload.arguments for call in CallEntry.objects.filter(tool=tool)] == [{"age": 100}, None]
    assert verify_audit_log().findings == []
