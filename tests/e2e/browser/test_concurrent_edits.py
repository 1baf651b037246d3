from decimal import Decimal

from django.utils import timezone
from playwright.sync_api import expect

from registry.models import Tool
from tests.support.history import make_unique_name
from tests.support.scenario import click_button, make_read_tool, make_write_tool
from toolhub.access.models import Role
from toolhub.quality.grouping import CaseObservation, record_observations
from toolhub.quality.models import Case, Origin, RegressionSet


def submit_form(page, button):
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()


def record_case(origin, tool, comment=""):
    record_observations([CaseObservation(origin, tool, "", timezone.now(), words=comment)])
    return Case.objects.get(origin=origin, tool=tool)


def test_role_editor_merges_edits_and_asks_about_conflicts(scenario, console):
    scenario.setup_agent(
        make_read_tool(), make_write_tool(), make_read_tool("search"), grants=[{"tools": ["get_order"]}]
    )
    page = console(at="/roles/support/edit/")
    page.fill("[name=description]", "Ours")
    click_button(page, "Add a grant")
    page.fill("[name=grants-1-tools]", "search")
    their_grants = [{"tools": ["get_order"], "require": "args.order_id != ''"}, {"tools": ["refund"]}]
    scenario.get_user_client("ada").patch("/roles/support", json={"description": "Theirs", "grants": their_grants})
    submit_form(page, "Save")
    expect(page.locator("#conflicts legend")).to_have_text("description")
    submit_form(page, "Save")
    expect(page.get_by_text("Choose which value to keep")).to_be_visible()
    page.get_by_label("Keep theirs").check()
    page.fill("[name=grants-2-message]", "Typed after the merge.")
    submit_form(page, "Save")
    assert Role.objects.get(name="support").definition == {
        "name": "support",
        "description": "Theirs",
        "grants": [*their_grants, {"tools": ["search"], "message": "Typed after the merge."}],
    }


def test_every_editor_keeps_both_edits(scenario, console):
    limit = Decimal("99999999999999.99")
    scenario.setup_agent(make_read_tool(), policies=[{"name": "held", "tools": ["get_order"]}])
    scenario.apply_config(
        f"""
        tools: [{{name: exact, source: shop, description: Reads., http: {{method: GET, path: /}},
                 parameters: {{type: object, properties: {{amount: {{type: number, maximum: {limit}}}}}}}}}]
        teams: [{{name: crew}}]
        rankings: [{{name: default}}]
        models: [{{name: small, source: shop, model: small-1}}]
        channels: [{{name: chat, kind: slack, url: "{scenario.service.url}", events: [checkpoints]}}]
        """
    )
    page = console()
    for path, (field, input_value), their_change in [
        ("sources/shop", ("description", "Ours"), {"max_queued": 7}),
        ("tools/exact", ("description", "Ours"), {"tags": ["theirs"]}),
        ("agents/bot", ("description", "Ours"), {"rate_limit": 7}),
        ("approval-policies/held", ("when", "subject.id == 'u1'"), {"tools": ["get_order", "exact"]}),
        ("teams/crew", ("description", "Ours"), {"grants": [{"sources": ["shop"], "rights": ["view"]}]}),
        ("users/anna", ("email", "anna@example.com"), {"groups": ["analysts", "finance"]}),
        ("rankings/default", ("meaning_weight", 0.25), {"pinned": ["get_order"]}),
        ("models/small", ("model", "small-2"), {"description": "Theirs"}),
        ("channels/chat", ("kind", "wecom"), {"events": ["alerts", "checkpoints"]}),
    ]:
        page.goto(f"/{path}/edit/")
        page.locator(f"[name={field}]").evaluate("(field, value) => { field.value = value }", str(input_value))
        scenario.get_user_client("ada").patch(f"/{path}", json=their_change).raise_for_status()
        for expected_text in ("after you opened it", "Saved."):
            with page.expect_navigation():
                page.locator(".save-bar button").first.click()
            assert expected_text in page.content(), path
        stored, expected = scenario.get_user_client("ada").get(f"/{path}").json(), {field: input_value, **their_change}
        assert {name: stored.get(name) for name in expected} == expected
    assert Tool.objects.get(name="exact").spec.parameters["properties"]["amount"]["maximum"] == limit


def test_editor_keeps_input_of_deleted_object(scenario, console):
    scenario.apply_config(roles=[{"name": "spare"}])
    page = console(at="/roles/spare/edit/")
    page.fill("[name=description]", "Typed")
    scenario.get_user_client("ada").delete("/roles/spare").raise_for_status()
    submit_form(page, "Save")
    expect(page.get_by_text("deleted while you were editing")).to_be_visible()
    submit_form(page, "Save")
    assert Role.objects.get(name="spare").spec.description == "Typed"


def test_workflow_editor_merges_edits(scenario, console):
    scenario.setup_agent(make_read_tool())
    first, ours, theirs = ({"id": name, "tool": "get_order"} for name in ("first", "ours", "theirs"))
    scenario.apply_config(workflows=[{"name": "flow", "description": "Old.", "steps": [first]}])
    page = console(at="/workflows/flow/edit/")
    page.fill("#text", f"name: flow\ndescription: Ours.\nsteps: {[first, ours]}")
    scenario.get_user_client("ada").patch("/tools/flow", json={"description": "Theirs.", "steps": [first, theirs]})
    submit_form(page, "Save and publish")
    page.get_by_label("Keep yours").check()
    submit_form(page, "Save and publish")
    live = Tool.objects.get(name="flow").live.definition
    assert (live["description"], live["steps"]) == ("Ours.", [first, theirs, ours])


def test_set_page_keeps_input_and_detects_conflict(scenario, console):
    RegressionSet.objects.create(name="guards")
    page = console(at="/sets/guards/")
    page.fill("[name=size]", "7")
    page.fill("[name=pass_percent]", "80")
    RegressionSet.objects.update(pass_percent=90)
    submit_form(page, "Save")
    expect(page.get_by_text("changed this to 90%")).to_be_visible()
    expect(page.locator("[name=pass_percent]")).to_have_value("80")
    submit_form(page, "Save")
    expect(page.locator("[name=size]")).to_have_value("7")
    assert RegressionSet.objects.get().pass_percent == 80


def test_case_page_keeps_undecided_answer_and_concurrent_edit(scenario, console):
    case = record_case(Origin.FLAG, make_unique_name("tool"))
    page = console("anna", at=case.get_absolute_url())
    page.get_by_label("The user asked").fill("Where is my order?")
    page.get_by_label("The right arguments").fill('{"order_id": "A"}')
    page.get_by_label("Regression set").fill("typed")
    submit_form(page, "Add to this set")
    expect(page.get_by_text("Say first what should have happened")).to_be_visible()
    expect(page.get_by_label("Regression set")).to_have_value("typed")
    scenario.get_user_client("anna").patch(f"/bad-cases/{case.pk}", json={"cause": "schema"}).raise_for_status()
    submit_form(page, "Save")
    expect(page.get_by_label("The user asked")).to_have_value("Where is my order?")
    case.refresh_from_db()
    assert (case.cause, case.answer["arguments"]) == ("schema", {"order_id": "A"})


def test_report_reopens_dismissed_case(scenario, console):
    tool = make_unique_name("tool")
    page = console("anna", at=record_case(Origin.FLAG, tool, "First").get_absolute_url())
    record_case(Origin.FLAG, tool, "Second")
    submit_form(page, "Dismiss")
    expect(page.get_by_text("so it stays open")).to_be_visible()
    expect(page.locator(".prose")).to_contain_text("Second")
    submit_form(page, "Dismiss")
    assert Case.objects.get(tool=tool).state == "dismissed"

    states = {}
    for origin in (Origin.FLAG, Origin.FEEDBACK, Origin.CONVERSATION, Origin.INVALID):
        Case.objects.filter(pk=record_case(origin, tool).pk).update(state="dismissed")
        states[origin.value] = record_case(origin, tool).state
    assert states == {"flag": "open", "feedback": "open", "conversation": "open", "invalid_arguments": "dismissed"}
