import json

from playwright.sync_api import expect

from registry.models import Tool
from tests.support.documents import build_openapi, build_operation
from tests.support.notes import NotesServer
from tests.support.scenario import click_button, get_outcome, make_read_tool
from toolhub.access.models import Role

PATHS = {
    "/orders": {
        "get": build_operation("listOrders"),
        "post": build_operation("createOrder"),
        "delete": build_operation("deleteOrder"),
    },
    "/internal": {
        "get": build_operation("internalState"),
        "post": build_operation("broken", body={"$ref": "#/nowhere"}),
    },
}


def test_imported_document_produces_governed_call(scenario, console):
    page = console()
    page.goto("/tools/")
    page.get_by_role("link", name="Import").click()
    page.get_by_label("File").set_input_files(
        {"name": "shop.json", "mimeType": "application/json", "buffer": json.dumps(build_openapi(PATHS)).encode()}
    )
    page.get_by_label("Source").fill("shop")
    page.get_by_label("Base URL").fill(scenario.service.url)
    click_button(page, "Preview")
    expect(page.get_by_text("cannot be resolved")).to_be_visible()
    assert not Tool.objects.exists()
    page.get_by_label("Filter").fill("internal")
    page.get_by_label("Pick all that are shown").uncheck()
    expect(page.locator("[data-picked]")).to_have_text("3")
    click_button(page, "Import as drafts")
    click_button(page, "Review and publish")
    expect(page.locator("#unguarded")).to_have_text("shop__createOrder")
    click_button(page, "Publish 3 tools")

    page.get_by_label("shop__listOrders").check()
    click_button(page, "Tag…")
    page.get_by_label("Add tags").fill("safe")
    click_button(page, "Change tags")
    expect(page.get_by_text("Changed 1 tool.")).to_be_visible()
    scenario.apply_config(
        roles=[{"name": "support", "grants": [{"tags": ["safe"], "require": "subject.id == 'u1'"}]}],
        agents=[{"name": "bot", "roles": ["support"]}],
    )
    page.get_by_label("Pick all on this page").check()
    click_button(page, "Grant…")
    page.get_by_label("To the role").fill("support")
    click_button(page, "Grant")
    expect(page.get_by_text("Granted 2.")).to_be_visible()
    assert Role.objects.get(name="support").spec.grants[1].tools == ["shop__createOrder", "shop__deleteOrder"]
    bot = scenario.create_agent_client()
    names = ("listOrders", "createOrder", "deleteOrder", "internalState")
    assert [get_outcome(bot.call(f"shop__{name}", subject="u2")) for name in names] == [
        "forbidden",
        "success",
        "pending",
        "unknown_tool",
    ]


def test_mcp_source_form_imports_editable_tools(scenario, console, tmp_path):
    notes, page = NotesServer(tmp_path, "modern").start(), console()
    try:
        page.goto("/sources/-/new/")
        page.get_by_label("Name", exact=True).fill("notes")
        page.get_by_label("Kind").select_option("mcp")
        page.get_by_label("URL", exact=True).fill(notes.build_source()["url"])
        page.get_by_label("Allow private addresses").check()
        click_button(page, "Save")
        click_button(page, "Read its tools")
        click_button(page, "Import as drafts")
        expect(page.get_by_role("button", name="Review and publish")).to_be_visible()
    finally:
        notes.stop()
    for path in ("/tools/notes__structured/edit/", "/sources/notes/edit/"):
        page.goto(path)
        click_button(page, "Save")
        expect(page.get_by_text("Nothing had changed.")).to_be_visible()
    expect(page.locator("#health")).to_contain_text("Answering")


def test_draft_changed_during_review_is_not_published(scenario, console):
    scenario.setup_agent(make_read_tool())
    admin, page = scenario.get_user_client("ada"), console()
    admin.patch("/tools/get_order", json={"description": "Reviewed."})
    page.goto("/tools/")
    page.get_by_label("get_order").check()
    click_button(page, "Publish…")
    expect(page.locator(".diff .added")).to_have_text("+description: Reviewed.")
    admin.patch("/tools/get_order", json={"description": "Slipped in."})
    click_button(page, "Publish 1 tool")
    expect(page.get_by_text("after you opened it")).to_be_visible()
    assert Tool.objects.get(name="get_order").live.number == 1
