import json
import uuid

from playwright.sync_api import expect

from approvals.models import ApprovalRequest
from audit.models import Change
from benchmarks.harness import wait_until
from tests.support.scenario import click_button, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.redaction.detection_index import index_next_batch
from toolhub.redaction.models import Detection, RedactionPolicy, Token
from toolhub.redaction.suggestions import list_suggestions, update_suggestions

EMAIL, PIN = "grace.h@example.com", "s3cret-value-42"
TEXT = {"type": "string"}


def test_suggested_policy_is_previewed_saved_counted_and_revealed(scenario, console):
    tool = f"get_{uuid.uuid4().hex[:8]}"
    bot = scenario.setup_agent(make_read_tool(tool))
    scenario.service.set_responses("/orders", MockResponse({"email": EMAIL, "dob": "1990-01-02"}))
    bot.call(tool)
    wait_until(lambda: update_suggestions() or list_suggestions())

    page = console(at="/redaction-policies/")
    expect(page.locator("#suggestions")).to_contain_text("email in 1 of 1 results")
    page.get_by_role("link", name="Create a policy").click()
    page.get_by_label("JSON fields").fill("dob")
    page.get_by_label("Action").select_option("tokenize")
    page.get_by_label("Patterns").fill("broken: (")
    click_button(page, "Preview")
    expect(page.get_by_text("Nothing was saved. Correct")).to_be_visible()
    page.get_by_label("Patterns").fill("")
    click_button(page, "Preview")
    expect(page.locator("#preview")).to_contain_text("[DOB_…]")
    assert (EMAIL in page.content(), RedactionPolicy.objects.exists()) == (False, False)
    click_button(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    spec = RedactionPolicy.objects.get().spec
    assert (spec.tools, spec.detectors, spec.fields, list_suggestions()) == ([tool], ["email"], ["dob"], [])

    scenario.wait_for_reload()
    call_id = bot.call(tool, conversation=tool)["id"]
    wait_until(lambda: not index_next_batch() and Detection.objects.filter(tool=tool).exists())
    counts = scenario.get_user_client("ada").get("/detections", params={"tool": tool}).json()["detections"]
    assert counts == [{"type": name, "tool": tool, "calls": 1, "values": 1} for name in ("dob", "email")]
    page.goto("/insights/redaction/")
    page.locator(f'a[href*="detection=email"][href*="{tool}"]').click()
    expect(page.locator("tbody tr")).to_have_count(1)

    page.goto(f"/calls/{call_id}/")
    click_button(page, "Reveal values")
    expect(page.get_by_text(EMAIL)).to_be_visible()
    change = Change.objects.get(action="revealed", name=tool)
    assert (change.actor, change.after) == ("ada", {"call": call_id, "tokens": 2, "arguments": 0})
    Token.objects.all().delete()
    page.goto(f"/calls/{call_id}/")
    click_button(page, "Reveal values")
    expect(page.get_by_text("This token has expired")).to_have_count(2)


def test_reviewer_sees_unstored_arguments_and_reveals_no_secret(scenario, console):
    properties = {"to": TEXT, "pin": TEXT, "note": TEXT}
    tools = [
        make_write_tool(name, properties=properties, secret_parameters=["pin"], risk="high", store_payloads=level)
        for name, level in (("send_unstored", "none"), ("send_stored", "all"))
    ]
    scenario.setup_agent(*tools)
    scenario.apply_config(redaction_policies=[{"name": "addresses", "tools": ["*"], "detectors": ["email"]}])
    bot, rita = scenario.create_agent_client(), scenario.get_user_client("rita")
    unstored, stored = (bot.call(tool["name"], {"to": EMAIL, "pin": PIN, "note": "quince"}) for tool in tools)

    request = rita.get(f"/approvals/{unstored['id']}").json()
    assert (request["arguments"]["to"], request["arguments"]["note"]) == ("[EMAIL]", "quince")
    assert not request["is_content_stored"]
    assert rita.post(f"/calls/{unstored['id']}/reveal").status_code == 403
    scenario.apply_config(teams=[{"name": "reviewers", "grants": [{"sources": ["shop"], "rights": ["reveal"]}]}])
    page = console("rita", at=f"/approvals/{unstored['id']}/")
    expect(page.locator(".arguments")).to_contain_text("quince")
    click_button(page, "Reveal values")
    expect(page.get_by_text(EMAIL)).to_be_visible()

    for reply in (unstored, stored):
        rita.post(f"/approvals/{reply['id']}/reject", json={}).raise_for_status()
        bot.result(reply)
    scenario.execute_sql("DELETE FROM redaction_original")
    revealed = rita.post(f"/calls/{stored['id']}/reveal").json()["values"]
    assert revealed == [{"kind": "argument", "name": "to", "is_available": True, "value": EMAIL}]
    assert rita.get(f"/approvals/{unstored['id']}").json()["arguments"] == {}
    assert "quince" not in json.dumps(ApprovalRequest.objects.values().get(pk=unstored["id"]), default=str)


def test_unknown_outcome_shows_unstored_arguments_with_masks(scenario, console):
    scenario.setup_agent(make_write_tool(properties={"to": TEXT, "note": TEXT}, store_payloads="none"))
    scenario.apply_config(redaction_policies=[{"name": "addresses", "tools": ["*"], "detectors": ["email"]}])
    scenario.service.set_responses("/refunds", MockResponse({}, status=504))
    reply = scenario.create_agent_client().call("refund", {"to": EMAIL, "note": "quince"})
    assert get_outcome(reply) == "outcome_unknown"

    page = console(at=f"/unknown-outcomes/{reply['id']}/")
    expect(page.locator(".arguments dd")).to_contain_text(["[EMAIL]", "quince"])
    page.goto(f"/calls/{reply['id']}/")
    expect(page.get_by_text("arguments and results are not stored")).to_be_visible()
    assert "quince" not in page.content()
    page.goto("/tools/refund/edit/")
    expect(page.get_by_label("Store in the audit log")).to_have_value("none")
