import json
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from approvals.models import Policy
from audit.models import Change
from registry.models import Source, Tool
from tests.support.scenario import AgentClient, click_button, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.access.models import Agent, Role, User
from toolhub.configuration.kinds import KINDS
from toolhub.demo import agent

RICH_SCHEMA = {
    "type": "object",
    "properties": {
        "10": {"type": "integer", "maximum": 12345678901234567891},
        "2": {"type": ["string", "null"], "enum": ["a, b", None], "description": "Two\nlines"},
        "line": {"$ref": "#/$defs/line"},
    },
    "$defs": {"line": {"type": "object", "x-note": 1.0}},
}


def test_admin_configures_governed_call_through_forms(scenario, console):
    scenario.service.set_responses("/users/u1/orders", MockResponse([{"order": 1}]))
    page = console()
    page.goto("/tools/")
    page.get_by_role("link", name="New tool").click()
    expect(page).to_have_url("/sources/-/new/")
    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_label("Base URL").fill(scenario.service.url)
    page.get_by_label("Headers").fill("Authorization: Bearer typed-in-secret")
    click_button(page, "Save")
    expect(page.locator(".notice.wait")).to_contain_text("private address")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Allow private addresses").check()
    click_button(page, "Save")
    expect(page.get_by_text("Authorization: Bearer ${SHOP_AUTHORIZATION}")).to_be_visible()

    page.get_by_role("link", name="New tool").click()
    page.get_by_label("Name", exact=True).fill("orders")
    page.locator("[name=description]").fill("Lists a customer's orders.")
    page.get_by_label("Side effect").select_option("readonly")
    page.get_by_label("Path", exact=True).fill("/users/{user_id}/orders")
    for index, name in enumerate(["user_id", "mistake", "state"]):
        click_button(page, "Add a parameter")
        page.fill(f"[name=parameter_rows-{index}-name]", name)
    page.check("[name=parameter_rows-0-required]")
    page.fill("[name=parameter_rows-2-allowed]", "paid, shipped")
    page.locator("#parameters").get_by_role("button", name="Remove").nth(1).click()
    click_button(page, "Save and publish")
    expect(page.get_by_text("v1 live")).to_be_visible()
    assert Tool.objects.get(name="orders").spec.parameters == {
        "type": "object",
        "properties": {"user_id": {"type": "string"}, "state": {"type": "string", "enum": ["paid", "shipped"]}},
        "required": ["user_id"],
    }

    page.get_by_role("link", name="Grant it in a new role").click()
    page.get_by_label("Name", exact=True).fill("support")
    page.get_by_label("Only if", exact=True).fill("args.userid == subject.id")
    click_button(page, "Save")
    expect(page.locator(".field.invalid")).to_contain_text("Did you mean “user_id”?")
    page.get_by_label("Only if", exact=True).fill("args.user_id == subject.id")
    click_button(page, "Save")
    page.get_by_role("link", name="New agent with this role").click()
    page.get_by_label("Name", exact=True).fill("bot")
    click_button(page, "Save")
    click_button(page, "Create a key")
    bot = AgentClient(scenario.url, page.locator("#new-key pre").inner_text())
    assert [get_outcome(bot.call("orders", {"user_id": user})) for user in ("u1", "u2")] == ["success", "forbidden"]
    curl_command = page.locator("pre", has_text="/api/v1/calls").inner_text().replace("curl", "curl -s --noproxy '*'")
    assert '"status":"success"' in subprocess.check_output(["sh", "-c", curl_command], text=True)
    assert scenario.service.requests[0].headers["authorization"] == "Bearer typed-in-secret"

    page.goto("/approval-policies/-/new/")
    page.get_by_label("Name", exact=True).fill("shipped")
    page.get_by_label("Tools").fill("orders")
    page.get_by_label("Only when").first.fill("has(args.state)")
    click_button(page, "Save")
    page.goto("/tools/orders/")
    page.get_by_label("For the subject").fill("u1")
    for arguments, outcome in [
        ({"user_id": "u2"}, "Forbidden"),
        ({"user_id": "u1"}, "Success"),
        ({"user_id": "u1", "state": "paid"}, "Pending"),
    ]:
        page.get_by_label("Arguments").fill(json.dumps(arguments))
        click_button(page, "Send the call")
        expect(page.locator("#try-result .badge")).to_have_text(outcome)
    page.get_by_role("link", name="See its record").click()
    expect(page.get_by_text("ada, as bot, called it through the console")).to_be_visible()


def test_saving_unmodified_form_changes_nothing(scenario, console):
    scenario.apply_config(
        Path(agent.__file__).with_name("shop.yaml").read_text(),
        environment={"SHOP_URL": "https://a.example", "SHOP_TOKEN": "t"},
    )
    auth = {
        "type": "oauth2",
        "token_url": "https://a.example/t",
        "client_id": "i",
        "client_secret": "s",
        "client_authentication": "body",
    }
    tool_settings = {
        "parameters": RICH_SCHEMA,
        "description": "Two\nlines",
        "tags": ["a, b", "c"],
        "examples": ["Two\nlines"],
        "error_advice": {"404": "Two\nlines"},
        "fill_defaults": False,
        "http": {
            "method": "POST",
            "path": "/a",
            "parameters": {"2": {"in": "query", "style": "form"}},
            "body_type": "multipart/form-data",
            "headers": {"X-A": "{10}"},
            "encoded_slashes": True,
        },
        "timeout_ms": 5,
        "deadline_ms": 9,
        "retries": 0,
        "run_on": "worker",
        "error_when": "result.bad",
        "empty_when": "result.none",
        "breaker": {"failures": 2, "cooldown_s": 0.5},
        "fallback": {"tool": "get_order", "stale_s": 4},
        "depends_on": [{"tool": "get_order", "output_field": "order_id", "required": False}, {"tool": "refund_order"}],
    }
    scenario.apply_config(
        sources=[
            scenario.build_source(
                name="other", auth=auth, query={"key": "k"}, timeout_ms=7, max_concurrency=2, max_queued=3
            )
        ],
        tools=[make_read_tool("rich", **tool_settings)],
        roles=[
            {
                "name": "none",
                "grants": [{"tools": ["rich"], "parameters": []}, {"sources": ["other"], "tags": ["order"]}],
            }
        ],
        agents=[{"name": "limited", "rate_limit": 1, "max_cost_per_day": 0, "max_repeated_failures": 2}],
        users=[{"name": "fin", "groups": ["analysts", "finance"], "email": "fin@example.com", "active": False}],
    )
    page, changes = console(), Change.objects.count()
    for target in (target for model in (Source, Tool, Role, Agent, User, Policy) for target in model.objects.all()):
        page.goto(f"{target.get_absolute_url()}edit/")
        click_button(page, "Save")
        expect(page.get_by_text("Nothing had changed.")).to_be_visible()
    assert Change.objects.count() == changes


def test_schema_round_trips_between_editor_views(scenario, console):
    scenario.setup_agent(make_read_tool(parameters=RICH_SCHEMA))
    page = console()
    page.goto("/tools/get_order/edit/")
    page.fill("[name=parameter_rows-2-description]", "A line.")
    click_button(page, "JSON Schema")
    editor = page.get_by_label("JSON Schema")
    text = editor.input_value()
    editor.fill(text[:-1])
    click_button(page, "Rows")
    expect(page.locator("#parameters .error")).to_be_visible()
    editor.fill(text.replace('"x-note"', '"x-other"'))
    click_button(page, "Rows")
    expect(page.locator("[name=parameter_rows-2-description]")).to_have_value("A line.")
    click_button(page, "Save as draft")
    expect(page.get_by_text("Version 2 is a draft")).to_be_visible()
    expected = (
        json.dumps(RICH_SCHEMA).replace("x-note", "x-other").replace('/line"}', '/line", "description": "A line."}')
    )
    assert json.dumps(Tool.objects.get(name="get_order").spec.parameters) == expected


def test_versions_are_compared_published_and_rolled_back(scenario, console):
    bot, page = scenario.setup_agent(make_read_tool()), console()
    page.goto("/tools/get_order/edit/")
    page.locator("[name=description]").fill("Better.")
    click_button(page, "Save as draft")
    expect(page.locator(".diff .added")).to_have_text("+description: Better.")
    click_button(page, "Publish")
    page.get_by_role("link", name="v2", exact=True).click()
    expect(page.locator(".diff .removed")).to_have_text("-description: The get_order tool.")
    assert bot.get_tools()["get_order"]["version"] == 2
    page.go_back()
    click_button(page, "Roll back to v1")
    expect(page.get_by_text("v1 live")).to_be_visible()
    assert bot.get_tools()["get_order"]["version"] == 1


def test_concurrent_admin_edits_are_merged(scenario, console):
    scenario.setup_agent(make_read_tool())
    scenario.apply_config(users=[{"name": "bea", "groups": ["admins"]}])
    first, second = console("ada"), console("bea")
    for page in (first, second):
        page.goto("/tools/get_order/edit/")
    first.locator("[name=description]").fill("Ada's words.")
    click_button(first, "Save and publish")
    expect(first.get_by_text("v2 live")).to_be_visible()
    second.get_by_label("Tags").fill("bea")
    click_button(second, "Save and publish")
    expect(second.get_by_role("alert")).to_contain_text("ada changed the tool")
    assert Tool.objects.get(name="get_order").latest_number == 2
    click_button(second, "Save and publish")
    expect(second.get_by_text("v3 live")).to_be_visible()
    assert (Tool.objects.get(name="get_order").spec.description, Tool.objects.get(name="get_order").spec.tags) == (
        "Ada's words.",
        ["bea"],
    )


def test_sign_in_link_is_single_use(scenario, console, open_console):
    page = console()
    page.goto("/users/-/new/")
    page.get_by_label("Name", exact=True).fill("nina")
    page.get_by_label("Reviewers").check()
    click_button(page, "Save")
    link = page.locator("#sign-in-link pre").inner_text()
    nina, second_visitor = open_console(scenario.url), open_console(scenario.url)
    nina.goto(link)
    for field in nina.locator("[type=password]").all():
        field.fill("a long enough phrase")
    click_button(nina, "Sign in")
    expect(nina.get_by_text("Nothing waits for you")).to_be_visible()
    second_visitor.goto(link)
    expect(second_visitor.get_by_text("no longer works")).to_be_visible()


def test_empty_pages_show_guidance(scenario, console):
    page = console()
    sections = [kind.section.replace("_", "-") for kind in KINDS if kind.section not in ("users", "rankings")]
    for section in [*sections, "approvals", "approvals/history", "unknown-outcomes", "alerts"]:
        page.goto(f"/{section}/")
        expect(page.locator(".empty p")).not_to_be_empty()


def test_model_text_is_escaped_and_control_characters_shown(scenario, console):
    xss_payload = "<img src=x onerror=window.ran=1>\u202e"
    bot = scenario.setup_agent(
        make_write_tool(properties={"items": {"type": "string"}}),
        policies=[{"name": "p", "tools": ["*"], "summary": "Pay {items}"}],
    )
    held = bot.call("refund", {"items": xss_payload}, request=xss_payload, subject=xss_payload.encode())
    reviewer, analyst = console("rita", "/"), console("anna")
    expect(reviewer.locator(".arguments dd")).to_have_text("<img src=x onerror=window.ran=1>U+202E")
    click_button(reviewer, "Reject")
    analyst.goto(f"/calls/{held['id']}/")
    assert [page.locator("#content img, #main li img").count() for page in (reviewer, analyst)] == [0, 0]


def test_console_toggles_kill_switch(scenario, console):
    bot, page = scenario.setup_agent(make_write_tool()), console()
    page.goto("/tools/refund/")
    page.get_by_role("link", name="Switch off").click()
    click_button(page, "Switch off")
    page.goto("/")
    expect(page.get_by_text("Switched off: Tool refund")).to_be_visible()
    scenario.wait_for_reload()
    assert get_outcome(bot.call("refund")) == "suspended"
    page.goto("/kill-switches/")
    click_button(page, "Switch on")
    scenario.wait_for_reload()
    assert get_outcome(bot.call("refund")) == "success"
