import uuid

import pytest
from playwright.sync_api import expect

from tests.support.scenario import click_button, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

POLICY = {
    "name": "notices",
    "tools": ["notify"],
    "summary": "Notice about {order_id}",
    "impact": {"preview": {"tool": "count"}, "value": "preview.n", "text": "Send a message to {impact} customers"},
    "stages": [{"by": "reviewers"}, {"by": "analysts", "when": "impact > 1000"}],
}


@pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
def test_two_stage_approval_shows_preview(scenario, console, width):
    scenario.service.set_responses("/count", MockResponse({"n": 1200}))
    bot = scenario.setup_agent(
        make_write_tool("notify"), make_read_tool("count", "/count"), make_read_tool(), policies=[POLICY]
    )
    first, second = (
        console(name, "/approvals/", viewport={"width": width, "height": 800}) for name in ("rita", "anna")
    )
    conversation = str(uuid.uuid4())
    bot.call("get_order", conversation=conversation, request="Tell them all.")
    held = bot.call("notify", {"order_id": "A\u202e1"}, conversation=conversation)
    card = first.locator("article")
    for expected_text in (
        "Send a message to 1,200 customers",
        "Tell them all.",
        "get_order",
        "policy notices",
        "Toolhub stopped",
    ):
        expect(card).to_contain_text(expected_text, ignore_case=True)
    expect(card.locator("h2 .by-model")).to_have_text("AU+202E1")
    assert first.evaluate("document.documentElement.scrollWidth") <= width
    click_button(first, "Approve")
    expect(first.get_by_text("now waits for the next")).to_be_visible()
    second.goto(f"/approvals/{held['id']}/?decision=approve")
    assert get_outcome(bot.result(held, 0)) == "pending"
    click_button(second, "Approve")
    assert get_outcome(bot.result(held)) == "success"


def test_queue_updates_live_and_supports_keyboard(scenario, console):
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    held = [bot.call("refund", {"amount": amount}) for amount in range(3)]
    page = console("rita", "/")
    page.keyboard.type("jjcToo much")
    held.append(bot.call("refund", {"amount": 3}))
    scenario.post_decision(held[0], by="remy")
    expect(page.locator("article")).to_have_count(4)
    expect(page.locator("article.gone")).to_have_count(1)
    for key in ("Escape", "r", "Enter"):
        page.keyboard.press(key)
    assert "Too much" in bot.result(held[1])["content"]
    expect(page.locator("article.gone")).to_have_count(2)
    page.keyboard.type("jxjx")
    click_button(page, "Approve picked")
    assert [get_outcome(bot.result(reply)) for reply in held[2:]] == ["success"] * 2


def test_admin_builds_replays_and_inspects_rule(scenario, console):
    bot = scenario.setup_agent(make_write_tool("pay_back"))
    reply = bot.call("pay_back", {"amount": 900})
    page = console()
    page.goto("/roles/support/edit/")
    page.get_by_text("Build a condition").first.click()
    page.get_by_label("Parameter", exact=True).select_option("amount")
    page.get_by_label("Test").select_option("range")
    page.get_by_label("Upper end").fill("500")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_label("Only if", exact=True)).to_have_value("args.amount <= 500")
    click_button(page, "Replay recorded calls")
    expect(page.locator("#replay tr", has_text="pay_back")).to_contain_text("Refused")
    click_button(page, "Save")
    page.goto("/matrix/")
    page.get_by_text("Only if…").click()
    expect(page.get_by_text("args.amount <= 500")).to_be_visible()
    page.goto(f"/calls/{reply['id']}/")
    page.get_by_role("link", name="Explain this call").click()
    expect(page.locator("#explanation")).to_contain_text("would be refused")


def test_admin_creates_and_tests_channel(scenario, console):
    page = console()
    page.goto("/channels/-/new/")
    page.get_by_label("Name", exact=True).fill("chat")
    page.get_by_label("Kind").select_option("slack")
    page.get_by_label("Address", exact=True).fill(f"{scenario.service.url}/hook")
    page.get_by_label("inside my network").check()
    click_button(page, "Save")
    click_button(page, "Send a test")
    expect(page.locator("tbody")).to_contain_text("Delivered")
