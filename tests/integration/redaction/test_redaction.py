import dataclasses
import json
import re

import pytest
from django.utils import timezone

from benchmarks.harness import wait_until
from registry.specs import ToolSpec
from registry.tool_checks import list_tool_warnings
from tests.support.scenario import CONSOLE_ACTOR, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.specs import RoleSpec
from toolhub.calls.erasure import erase_subject
from toolhub.common.errors import ToolhubError
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction
from toolhub.execution.tasks import delete_expired_originals
from toolhub.policy.services import list_policy_warnings
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.redaction.models import Original, Token
from toolhub.simulation.explanations import explain_recorded_call
from toolhub.simulation.replay import replay_calls

EMAIL, STREET, CARD = "grace.h@example.com", "12 Quince Lane", "4111 1111 1111 1111"
ACCESS_TOKEN = "at-" + "z9Y8" * 6
CUSTOMER = {"id": "c1", "email": EMAIL, "address": {"street": STREET}, "plan": "gold"}
TEXT = {"type": "string"}
SEND_EMAIL = make_write_tool("send_email", "/emails", {"to": {"type": "string", "pattern": "@"}, "body": TEXT})
ADD_NOTE = make_write_tool("add_note", "/notes", {"text": TEXT})
TOKENIZE = {"action": "tokenize", "detectors": ["email"], "fields": ["address"], "detokenize_for": ["send_email"]}


def setup_policy(scenario, policy, *tools, read=None, **options):
    scenario.service.set_responses("/orders", MockResponse(CUSTOMER))
    scenario.service.set_responses("/emails", lambda request: MockResponse({"sent": request.json}))
    tools = {tool["name"]: tool for tool in (make_read_tool(**read or {}), SEND_EMAIL, ADD_NOTE, *tools)}
    scenario.setup_agent(*tools.values(), **options)
    scenario.apply_config(redaction_policies=[{"name": "customers", "tools": ["*"], **policy}] if policy else [])
    return scenario.create_agent_client()


def assert_not_stored(scenario, *values):
    database = scenario.dump_database()
    assert [value for value in values if value in database] == []


def test_credentials_are_masked_by_default_and_cannot_be_written_back(scenario):
    bot = setup_policy(scenario, None, make_write_tool("create_key", "/keys", returns_credentials=True))
    body = {"access_token": ACCESS_TOKEN, "next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"}
    for path in ("/orders", "/keys"):
        scenario.service.set_responses(path, MockResponse(body))

    assert bot.call("get_order")["data"] == body | {"access_token": "[CREDENTIAL]"}
    created = bot.call("create_key")
    assert created["data"] == bot.result(created)["data"] == body
    assert get_outcome(bot.call("add_note", {"text": "postgres://app:[CREDENTIAL]@db"})) == "invalid_arguments"
    note = bot.call("add_note", {"text": f"postgres://app:{ACCESS_TOKEN}@db/shop"})
    Original.objects.all().delete()
    assert get_outcome(bot.follow_up(note, "repeat")) == "success"
    assert [ACCESS_TOKEN in request.json["text"] for request in scenario.service.get_requests("/notes")] == [True] * 2
    assert_not_stored(scenario, ACCESS_TOKEN)


def test_token_reaches_only_the_named_tool_in_its_own_conversation(scenario):
    dependency = {"tool": "get_order", "output_field": "email", "parameter": "to"}
    send_email = SEND_EMAIL | {"grounded_parameters": ["to"], "depends_on": [dependency]}
    bot = setup_policy(scenario, TOKENIZE, send_email, read={"cache_ttl_s": 60})
    first, cached, other = (bot.call("get_order", conversation=name, request="Hi") for name in ("a", "a", "b"))
    email, address = first["data"]["email"], first["data"]["address"]
    assert re.fullmatch(r"\[EMAIL_[a-z0-9]+\]", email)
    assert (cached["cached"], cached["data"]) == (True, first["data"])
    assert other["data"]["email"] != email

    arguments = {"to": email, "body": f"We ship to {address}."}
    sent = bot.call("send_email", arguments, conversation="a")
    assert get_outcome(sent) == "success"
    assert bot.call("send_email", arguments, conversation="a")["replayed"]
    assert get_outcome(bot.follow_up(sent, "repeat")) == "success"
    expected = {"to": EMAIL, "body": f'We ship to {{"street":"{STREET}"}}.'}
    assert [request.json for request in scenario.service.get_requests("/emails")] == [expected] * 2
    assert EMAIL not in json.dumps(sent)
    assert STREET not in json.dumps(sent)

    refusals = [
        bot.call("send_email", {"to": email}, conversation="b"),
        bot.call("send_email", {"to": email}, conversation="a", subject="u2"),
        bot.call("send_email", {"to": "[EMAIL_k3x9]"}, conversation="a"),
        bot.call("add_note", {"text": email}, conversation="a"),
    ]
    assert list(map(get_outcome, refusals)) == ["invalid_arguments"] * 4
    assert_not_stored(scenario, EMAIL, STREET)
    erase_subject(actor=CONSOLE_ACTOR, subject="u1")
    assert not Token.objects.filter(subject="u1").exists()


def test_approved_workflow_step_receives_the_value_of_a_token(scenario):
    policies = [{"name": "review", "tools": ["send_email"], "summary": "Write to {to}"}]
    bot = setup_policy(scenario, TOKENIZE, policies=policies)
    steps = [
        {"id": "read", "tool": "get_order"},
        {"id": "send", "tool": "send_email", "arguments": {"to": "steps.read.email"}},
    ]
    run = bot.post("/api/v1/plans", json={"steps": steps, "wait": 0}, headers={"Toolhub-Subject": "u1"}).json()
    held_id = wait_until(lambda: (bot.result(run, wait=0)["data"] or {}).get("waiting_for"))[0]
    scenario.post_decision({"id": held_id}).raise_for_status()
    assert get_outcome(bot.result(run)) == "success"
    assert scenario.service.get_requests("/emails")[0].json == {"to": EMAIL}
    assert_not_stored(scenario, EMAIL, STREET)


def test_rules_read_real_values_that_their_messages_do_not_reveal(scenario):
    grants = [{"tools": ["get_order"], "require_result": "result.email.startsWith('grace')"}, {"tools": ["add_note"]}]
    bot = setup_policy(scenario, {"fields": ["email", "street"]}, grants=grants, read={"cache_ttl_s": 60})
    rule = {"name": "street", "require": "!lookups.c.address.street.endsWith('Lane')"}
    policy = {"name": "p", "tools": ["add_note"], "lookups": {"c": {"tool": "get_order"}}}
    scenario.apply_and_wait(policies=[policy | {"rules": [rule | {"message": "Not to {lookups.c.address.street}."}]}])
    assert [bot.call("get_order")["data"]["email"] for _ in range(2)] == ["[EMAIL]"] * 2
    assert bot.call("add_note")["error"]["violations"][0]["message"] == "Not to [STREET]."
    assert_not_stored(scenario, EMAIL, STREET)


@pytest.mark.parametrize(
    ("action", "outcome", "sent_texts"), [("block", "sensitive_data", []), ("mask", "success", ["Pay [CREDIT_CARD]"])]
)
def test_policy_on_arguments_stops_a_card_number(scenario, action, outcome, sent_texts):
    bot = setup_policy(scenario, {"detectors": ["credit_card"], "action": action, "applies_to": ["arguments"]})
    assert get_outcome(bot.call("add_note", {"text": f"Pay {CARD}"}, request=f"My card is {CARD}")) == outcome
    assert [request.json["text"] for request in scenario.service.get_requests("/notes")] == sent_texts
    assert_not_stored(scenario, CARD)


def test_blocked_result_of_a_write_is_not_sent_twice_and_files_are_withheld(scenario):
    bot = setup_policy(scenario, {"detectors": ["email"], "action": "block"})
    scenario.service.set_responses("/notes", MockResponse({"author": EMAIL}))
    replies = [bot.call("add_note", {"text": "hello"}) for _ in range(2)]
    assert list(map(get_outcome, replies)) == ["sensitive_data"] * 2
    assert "was carried out" in replies[0]["content"]
    assert len(scenario.service.get_requests("/notes")) == 1

    scenario.service.set_responses("/orders", MockResponse(EMAIL.encode(), headers={"Content-Type": "application/pdf"}))
    file = bot.call("get_order")
    assert (file["data"]["base64"], "cannot be scanned" in file["content"]) == ("", True)
    assert_not_stored(scenario, EMAIL)


def test_audit_only_policy_masks_the_record_and_keeps_grounding(scenario):
    policy = {"detectors": ["email"], "fields": ["street"], "applies_to": ["audit"]}
    bot = setup_policy(scenario, policy, SEND_EMAIL | {"grounded_parameters": ["to"]})
    bot.post(
        "/api/v1/conversations/a/requests", json={"request": "Copy x@example.org"}, headers={"Toolhub-Subject": "u1"}
    )
    assert bot.call("get_order", conversation="a")["data"] == CUSTOMER
    outcomes = [
        get_outcome(bot.call("send_email", {"to": address}, conversation="a"))
        for address in (EMAIL, "x@example.org", "y@example.org")
    ]
    assert outcomes == ["success", "success", "ungrounded"]
    assert_not_stored(scenario, EMAIL, STREET, "x@example.org", "y@example.org")


def test_unstored_reply_is_deleted_once_collected_or_expired(scenario):
    policies = [{"name": "review", "tools": ["send_email"], "summary": "Write to {to}"}]
    bot = setup_policy(
        scenario, None, SEND_EMAIL | {"store_payloads": "none"}, read={"store_payloads": "arguments"}, policies=policies
    )
    read = bot.call("get_order", {"order_id": "order-771"})
    assert (read["data"], bot.result(read)["data"]) == (CUSTOMER, None)
    assert scenario.query_calls().get().payload.arguments == {"order_id": "order-771"}

    collected, expired = (bot.call("send_email", {"to": EMAIL, "body": STREET + text}) for text in "ab")
    assert EMAIL in bot.result(collected, wait=0)["approval"]["summary"]
    assert_not_stored(scenario, EMAIL, STREET)
    for held in (collected, expired):
        scenario.post_decision(held).raise_for_status()
    assert bot.result(collected)["data"]["sent"]["to"] == EMAIL
    wait_until(lambda: scenario.query_calls(id=expired["id"], status="success").exists())
    originals = Original.objects.filter(call_id__in=[reply["id"] for reply in (read, collected, expired)])
    assert originals.update(expires_at=timezone.now()) == 1
    delete_expired_originals()

    for reply in map(bot.result, (collected, expired)):
        assert (reply["status"], reply["data"], "not stored" in reply["content"]) == ("success", None, True)
    assert "not stored" in bot.post(f"/api/v1/calls/{collected['id']}/repeat", json={}).text
    assert scenario.query_calls().last().payload.omitted_digest
    assert_not_stored(scenario, EMAIL, STREET)


def test_totals_use_the_value_of_a_token_across_conversations(scenario):
    totals = {"emails": {"per": "args.to", "within_s": 3600}}
    grants = [{"tools": ["get_order"]}, {"tools": ["send_email"], "totals": totals, "require": "totals.emails <= 1"}]
    bot = setup_policy(scenario, TOKENIZE, grants=grants)
    tokens = {name: bot.call("get_order", conversation=name)["data"]["email"] for name in "ab"}
    replies = [bot.call("send_email", {"to": token, "body": name}, conversation=name) for name, token in tokens.items()]
    assert list(map(get_outcome, replies)) == ["success", "forbidden"]
    assert explain_call(scenario, replies[0]).outcome == "unknown"


def explain_call(scenario, reply):
    return explain_recorded_call(scenario.query_calls(id=reply["id"]).get(), ALL_PERMISSIONS).explanation


def test_simulation_neither_guesses_nor_reveals_redacted_values(scenario):
    grants = [{"tools": ["get_order", "add_note"]}, {"tools": ["send_email"], "require": "args.to.endsWith('.com')"}]
    bot = setup_policy(scenario, {"detectors": ["email"]}, grants=grants)
    rule = {"name": "gold", "require": "lookups.c.plan == 'gold'", "message": "Only for gold customers."}
    policy = {"name": "p", "tools": ["add_note"], "lookups": {"c": {"tool": "get_order"}}, "rules": [rule]}
    scenario.apply_and_wait(policies=[policy])
    sent = bot.call("send_email", {"to": EMAIL}, request="Write to me")
    noted = bot.call("add_note", {"text": EMAIL}, request="Note it")
    assert list(map(get_outcome, (sent, noted))) == ["success"] * 2

    assert explain_call(scenario, sent).outcome == "unknown"
    explanation = explain_call(scenario, noted)
    assert (explanation.outcome, EMAIL in repr(explanation)) == ("allowed", False)
    live = load_snapshot_in_transaction()
    draft = dataclasses.replace(
        live,
        roles=live.roles
        | {
            "support": RoleSpec.parse(
                {"name": "support", "grants": [{"tools": ["send_email"], "require": "args.to.endsWith('.org')"}]}
            )
        },
    )
    [shift] = replay_calls(live, draft, scenario.query_calls(tool="send_email")).shifts
    assert (shift.after, "masks or omits" in shift.why) == ("unknown", True)


def test_settings_that_need_an_omitted_result_are_reported(scenario):
    setup_policy(scenario, None, read={"store_payloads": "arguments"})
    dependency = {"tool": "get_order", "output_field": "email", "parameter": "to"}
    for settings, expected in (
        ({"depends_on": [dependency]}, "output_field"),
        ({"grounded_parameters": ["to"]}, "ground"),
    ):
        [warning] = list_tool_warnings(ToolSpec.parse(SEND_EMAIL | settings))
        assert expected in warning
    rule = {"name": "r", "require": "history.exists(c, c.tool == 'get_order' && c.result.ok)", "message": "No."}
    spec = BusinessPolicySpec.parse({"name": "p", "tools": ["add_note"], "rules": [rule]})
    assert "get_order has “store_payloads: arguments”" in list_policy_warnings(spec)[-1]
    with pytest.raises(ToolhubError, match="cache_ttl_s"):
        scenario.apply_config(tools=[make_read_tool(store_payloads="none", cache_ttl_s=5)])


@pytest.mark.parametrize(
    ("policy", "location"),
    [
        ({"patterns": {"staff": "E[0-9"}}, "patterns.staff"),
        ({"detokenize_for": ["send_email"]}, "needs the action tokenize"),
        (TOKENIZE | {"detokenize_for": ["send_emial"]}, "send_email"),
    ],
)
def test_save_rejects_invalid_policy(scenario, policy, location):
    with pytest.raises(ToolhubError, match=location):
        setup_policy(scenario, policy)
