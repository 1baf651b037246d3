import base64
import re
import time
from datetime import UTC, datetime, timedelta
from importlib import import_module

from django.apps import apps

from approvals.models import ApprovalRequest
from approvals.proof import find_tampered_requests
from audit.models import Call, CallEvent, Change
from audit.redaction import ERASED_SUBJECT
from audit.verification import verify_audit_log
from benchmarks.harness import wait_until
from registry.models import Tool
from tests.support.dumps import dump_backup, dump_valkey
from tests.support.entry_points import post_turn
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.quality import import_set_items, run_evaluation
from tests.support.scenario import FILE_ACTOR, get_outcome, make_read_tool, make_write_tool
from tests.support.scripted_mcp import ScriptedMcp
from tests.support.service import MockResponse
from toolhub.calls.erasure import Retention, apply_retention, set_retention
from toolhub.discovery.digests import hash_example
from toolhub.discovery.models import Embedding
from toolhub.execution.models import CallEntry, McpSession
from toolhub.quality.models import ExampleOrigin, Item, Occurrence

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def erase_subject(scenario, subject):
    return scenario.get_user_client("ada").post("/trail/erase", json={"subject": subject}).raise_for_status().json()


def find_lines_with(marker, text):
    return [line[:300] for line in text.splitlines() if marker in line.lower()]


def find_case_path(**conditions):
    return f"/bad-cases/{wait_until(Occurrence.objects.filter(**conditions).first, 30).case_id}"


def apply_retention_once(**periods):
    set_retention(actor=FILE_ACTOR, periods=Retention(**periods))
    try:
        apply_retention()
    finally:
        set_retention(actor=FILE_ACTOR, periods=Retention())


def configure_all_features(scenario, lookup_tool):
    url = f"{scenario.service.url}/hook"
    channel = {"name": "out", "kind": "webhook", "url": url, "secret": WEBHOOK_SECRET, "allow_private_network": True}
    tools = [
        make_read_tool(lookup_tool, cache_ttl_s=600),
        make_write_tool(),
        make_write_tool("pay", "/pay"),
        make_write_tool("ship", "/ship"),
    ]
    steps = [{"id": "order", "tool": lookup_tool, "arguments": {"order_id": "args.order_id"}}]
    parameters = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    scenario.apply_config(
        channels=[channel | {"events": ["calls"]}, channel | {"name": "queue", "events": ["approvals"]}],
        sources=[scenario.build_source()],
        tools=tools,
        workflows=[{"name": "flow", "description": "A flow.", "parameters": parameters, "steps": steps}],
    )
    policy = {
        "name": "p",
        "tools": ["pay"],
        "summary": "Pay {order_id}",
        "stages": [{"by": "user"}, {"by": "reviewers"}],
    }
    agent = {"webhook": "out", "subject_rate_limit": 1000, "max_calls_per_conversation": 1000}
    return scenario.setup_agent(*tools, policies=[policy], agent=agent)


def test_erase_subject_removes_every_copy_and_log_verifies(scenario):
    marker, tool, anna = make_unique_name("marker"), make_unique_name("tool"), scenario.get_user_client("anna")
    subject, conversation = f'{marker}-Subject"\\', f"{marker}-conversation"
    scenario.service.set_responses(
        "/orders", lambda http_request: MockResponse({"note": http_request.query.get("order_id")})
    )
    scenario.service.set_responses("/ship", MockResponse(status=502))
    bot = configure_all_features(scenario, tool)
    host = scenario.create_agent_client(subject=subject, label=f"{marker}-label", may_confirm=True)
    other = bot.call(
        tool, {"order_id": "kept"}, subject=make_unique_name("other"), conversation=make_unique_name("other")
    )
    other_record = scenario.get_call_record(other)

    order = {"order_id": f"{marker}-argument"}
    identity = {"subject": subject, "conversation": conversation, "request": f"{marker}-words"}
    headers = {"Toolhub-Subject": subject, "Toolhub-Conversation": conversation}
    bot.call(tool, order, **identity | {"subject": None})
    host.post("/api/v1/tools/search", json={"query": f"{marker}-query"}, headers=headers).raise_for_status()
    host.post(f"/api/v1/conversations/{conversation}/requests", json={"request": marker}).raise_for_status()
    lookup = host.call(tool, order, **identity)
    post_turn(host, (tool, order), headers=headers | {"Toolhub-Request-Id": f"{marker}-id"}, usage={"prompt_tokens": 5})
    refunds = [host.call("refund", order, key=f"{marker}-key", wait=30, **identity) for _attempt in range(2)]
    assert refunds[1]["replayed"]
    assert get_outcome(host.call("flow", order, wait=30, **identity)) == "success"
    held = host.call("pay", order, **identity)
    host.follow_up(held, "confirm", approve=True, comment=f"{marker}-confirmation")
    scenario.post_decision(held, comment=f"{marker}-review").raise_for_status()
    assert get_outcome(host.result(held)) == "success"
    unknown = host.call("ship", order, wait=30, **identity)
    settlement = {"outcome": "happened", "comment": f"{marker}-settlement"}
    scenario.get_user_client("rita").post(
        f"/unknown-outcomes/{unknown['id']}/settle", json=settlement
    ).raise_for_status()
    anna.post("/regression-sets/sampled/sample", json={"tool": tool}).raise_for_status()
    for path in (f"calls/{lookup['id']}", f"conversations/{conversation}"):
        host.post(f"/api/v1/{path}/feedback", json={"comment": f"{marker}-feedback"}).raise_for_status()
    case = find_case_path(call_id=lookup["id"], case__origin="feedback")
    anna.patch(case, json={"answer": {"request": f"{marker}-example", "tool": tool}}).raise_for_status()
    anna.post(f"{case}/add-to-set", json={"set": "guards"}).raise_for_status()
    assert scenario.get_user_client("ada").post(f"{case}/add-to-examples").json() == {"published": True}
    for request in ({"set": "guards"}, {"tool": tool}):
        run_evaluation(scenario, **request)
    embedding = Embedding.objects.filter(digest=hash_example(f"{marker}-example"))
    wait_until(embedding.exists, 60)
    drain_consumers()
    filters = {"subject": subject, "conversation": conversation, "idempotency_key": f"{marker}-key"}
    for name, value in (filters | {"argument": order["order_id"]}).items():
        anna.get("/calls/export", params={name: value}).raise_for_status()
    call_count = CallEntry.objects.filter(conversation=conversation).count()
    assert all(marker in dump for dump in (scenario.dump_database(), dump_backup(), dump_valkey()))

    assert erase_subject(scenario, subject) == {"calls": call_count, "revoked_keys": 1}

    for dump in (scenario.dump_database(), dump_backup(), dump_valkey()):
        assert find_lines_with(marker, dump) == []
    assert not embedding.exists()
    assert (
        verify_audit_log().findings,
        [finding for finding in find_tampered_requests() if held["id"] in finding],
    ) == ([], [])
    assert scenario.get_call_record(other) == other_record
    assert [str(event) for event in CallEvent.objects.filter(call_id=held["id"])] == [
        f"Approved by {ERASED_SUBJECT}",
        "Approved by rita",
    ]
    assert ApprovalRequest.objects.get(pk=held["id"]).voters == [ERASED_SUBJECT, "rita"]
    [erasure] = anna.get("/changes", params={"kind": "subject", "name": subject}).json()["results"]
    assert (erasure["action"], erasure["actor"], erasure["after"]["calls"]) == ("erased", "ada", call_count)
    assert (Tool.objects.get(name=tool).spec.examples, Tool.objects.get(name=tool).has_draft) == ([], False)
    wait_until(lambda: host.post_call(tool, subject=None).status_code == 401)


def test_erased_calls_keep_distinct_conversation_aliases(scenario):
    bot, subjects, shared = (
        scenario.setup_agent(make_read_tool()),
        [make_unique_name("subject"), make_unique_name("subject")],
        make_unique_name("conversation"),
    )
    anonymous = bot.call("get_order", subject=None, conversation=shared)
    for subject in subjects:
        for conversation in (None, None, shared):
            bot.call("get_order", subject=subject, conversation=conversation)
    assert erase_subject(scenario, subjects[0]) == {"calls": 3}
    # Another subject shares that conversation id, so the anonymous call is not attributable.
    assert scenario.get_call_record(anonymous)["conversation"] == shared
    bot.call("get_order", subject=make_unique_name("subject"), conversation=shared)
    assert erase_subject(scenario, subjects[1]) == {"calls": 3}

    aliases = list(scenario.query_calls(subject=ERASED_SUBJECT).values_list("conversation", flat=True))
    assert all(re.fullmatch("erased-[0-9a-f]{16}", alias) for alias in aliases)
    assert [aliases.index(alias) for alias in aliases] == [0, 0, 2, 3, 3, 5]
    assert [str(entry.pk) for entry in scenario.query_calls(subject="")] == [anonymous["id"]]
    assert erase_subject(scenario, subjects[0]) == {"calls": 0}
    assert scenario.get_user_client("ada").post("/trail/erase", json={"subject": ERASED_SUBJECT}).status_code == 422


def test_erasure_preserves_idempotency_and_totals(scenario):
    totals = {"refunded": {"sum": "args.amount", "within_s": 3600}}
    grant = {"tools": ["refund"], "totals": totals, "require": "totals.refunded <= 100.0"}
    bot, subject, key = (
        scenario.setup_agent(make_write_tool(), grants=[grant]),
        make_unique_name("subject"),
        make_unique_name("key"),
    )
    assert get_outcome(bot.call("refund", {"amount": 40}, subject=subject, key=key, wait=30)) == "success"
    erase_subject(scenario, subject)
    assert bot.call("refund", {"amount": 40}, subject=subject, key=key)["replayed"]
    assert get_outcome(bot.call("refund", {"amount": 70}, subject=subject)) == "forbidden"
    assert len(scenario.service.get_requests("/refunds")) == 1


def test_erasure_closes_only_subjects_mcp_session(scenario):
    server, subject = ScriptedMcp(scenario, "stateful"), make_unique_name("subject")
    bot = server.connect_agent(session_idle_s=5, timeout_ms=2000)
    assert get_outcome(bot.call("find", subject=subject, conversation="c1")) == "success"
    earlier_keys = list(McpSession.objects.values_list("key", flat=True))
    assert get_outcome(bot.call("find", subject=make_unique_name("other"))) == "success"
    session_count = McpSession.objects.count()
    erase_subject(scenario, subject)
    assert (McpSession.objects.count(), McpSession.objects.exclude(key__in=earlier_keys).count()) == (
        session_count - 1,
        1,
    )
    wait_until(lambda: not server.session_ids, 60)


def test_erase_subject_reports_configuration_that_names_it(scenario, console):
    subject = make_unique_name("subject")
    bot = scenario.setup_agent(make_read_tool(), grants=[{"tools": ["*"], "require": f"subject.id == '{subject}'"}])
    scenario.apply_config(users=[{"name": "remy", "groups": ["reviewers"], "subjects": [subject]}])
    reply = bot.call("get_order", subject=subject)
    page = console(at="/trail/")
    page.get_by_label("Subject").fill(subject)
    page.get_by_role("button", name="Erase").click()
    page.get_by_text("Calls erased: 1. This configuration still names the subject: user remy, role support.").wait_for()
    page.goto(f"/calls/{reply['id']}/")
    assert (ERASED_SUBJECT in page.content(), subject in page.content()) == (True, False)
    page.goto(f"/changes/?name={subject}")
    page.get_by_text("erased the subject").wait_for()


def test_erasure_keeps_admin_written_example(scenario):
    tool, subject, anna = make_unique_name("tool"), make_unique_name("subject"), scenario.get_user_client("anna")
    bot = scenario.setup_agent(make_read_tool(tool, examples=["Where is my order?"]))
    case = find_case_path(call_id=bot.call(tool, {"order_id": []}, subject=subject)["id"])
    for request in ("Where is my order?", f"I am {subject}"):
        anna.patch(case, json={"answer": {"request": request, "tool": tool}}).raise_for_status()
        anna.post(f"{case}/add-to-examples").raise_for_status()
    erase_subject(scenario, subject)
    assert [version.spec.examples for version in Tool.objects.get(name=tool).versions.all()] == [
        ["Where is my order?"]
    ] * 2
    assert (subject in scenario.dump_database(), verify_audit_log().findings) == (False, [])


def test_migration_attributes_existing_examples_and_cases(scenario):
    tool, subject, anna = make_unique_name("tool"), make_unique_name("subject"), scenario.get_user_client("anna")
    case = find_case_path(
        call_id=scenario.setup_agent(make_read_tool(tool)).call(tool, {"order_id": []}, subject=subject)["id"]
    )
    anna.patch(case, json={"answer": {"request": f"I am {subject}", "tool": tool}}).raise_for_status()
    anna.post(f"{case}/add-to-examples").raise_for_status()
    anna.post(f"{case}/add-to-set", json={"set": "guards"}).raise_for_status()
    import_set_items(scenario, "guards", '{"request": "imported", "expect": "ask"}').raise_for_status()
    ExampleOrigin.objects.all().delete()
    Item.objects.update(recorded_at=None)

    migration = import_module("toolhub.quality.migrations.0003_backfill_origins")
    scenario.execute_sql(migration.DATE_ITEMS)
    migration.attribute_examples(apps, None)

    assert [item.recorded_at is not None for item in Item.objects.all()] == [True, False]
    erase_subject(scenario, subject)
    assert subject not in scenario.dump_database()


def test_retention_removes_cases_copied_from_expired_calls(scenario):
    tool, marker = make_unique_name("tool"), make_unique_name("marker")
    scenario.setup_agent(make_read_tool(tool))
    calls = [build_call_record(time.time() - days * 86_400, tool, arguments={}) for days in (1, 250)]
    calls[0].payload.request, calls[1].payload.request = "recent", marker
    store_records(calls)
    scenario.get_user_client("anna").post("/regression-sets/guards/sample", json={"tool": tool}).raise_for_status()
    import_set_items(scenario, "guards", '{"request": "imported", "expect": "ask"}').raise_for_status()
    apply_retention_once(keep_payloads_days=200)
    assert [item.request for item in Item.objects.all()] == ["recent", "imported"]
    assert Change.objects.filter(kind="set", name="guards").first().after == {"cases_removed": 1}
    assert marker not in scenario.dump_database()


def test_erase_subject_works_after_retention(scenario):
    subject, now = make_unique_name("subject"), datetime.now(UTC)
    calls = store_records(
        build_call_record(now - timedelta(days=days), make_unique_name("tool"), subject=subject) for days in (250, 400)
    )
    vote = {"kind": "approved", "actor": "rita", "via": "api", "detail": {"stage": "reviewers"}}
    events = [CallEvent.objects.create(call_id=call.metadata.id, comment=f"For {subject}.", **vote) for call in calls]
    drain_consumers()
    apply_retention_once(keep_payloads_days=200, keep_calls_days=300)
    assert [CallEvent.objects.get(pk=event.pk).comment for event in events] == [f"For {subject}.", ""]
    assert (Call.objects.filter(subject=subject).count(), verify_audit_log().findings) == (1, [])
    assert erase_subject(scenario, subject) == {"calls": 1}
    assert (subject in scenario.dump_database(), verify_audit_log().findings) == (False, [])
