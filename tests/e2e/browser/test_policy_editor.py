from playwright.sync_api import expect

from tests.support.scenario import click_button, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.policy.models import BusinessPolicy

TESTS = """
- name: too much
  tool: refund
  arguments: {amount: 80}
  lookups: {order: {total: 50}}
  expect: {decision: deny}
"""


def test_admin_creates_policy_with_completion_diagnostics_and_trial(scenario, console):
    scenario.service.set_responses("/orders", MockResponse({"total": 50}))
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(required=["amount"]))
    scenario.get_call_record(bot.call("get_order", {"order_id": "A"}))
    page = console()
    page.goto("/policies/-/new/")
    page.fill("[name=name]", "refunds")
    page.select_option("[name=mode]", "monitor")
    page.fill("[name=tools]", "refund")
    click_button(page, "Add a lookup")
    page.fill("[name=lookups-0-name]", "order")
    page.fill("[name=lookups-0-tool]", "get_order")
    page.fill("[name=lookups-0-arguments]", "order_id: args.order")
    expect(page.locator("#id_lookups-0-arguments_diagnostics")).to_contain_text("args has no field “order”")
    marker, editor = (page.locator(selector).first.bounding_box() for selector in (".rule-error", ".rule-editor"))
    character_width = marker["width"] / len("args.order")
    assert round((marker["x"] - editor["x"] - 11) / character_width) == len("order_id: ")
    page.fill("[name=lookups-0-arguments]", "order_id: args.order_id")
    expect(page.locator(".rule-error")).to_have_count(0)

    page.fill("[name=rules-0-name]", "within-total")
    page.get_by_text("Require", exact=True).click()
    for text, completion in [("args.am", "amount"), (" <= lookups.", "order"), (".t", "total")]:
        page.keyboard.type(text)
        expect(page.locator(".ace_autocomplete:visible .ace_selected")).to_contain_text(completion)
        page.keyboard.press("Enter")
    expect(page.get_by_label("Require", exact=True)).to_have_value("args.amount <= lookups.order.total")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Code editor: What to tell the model")).to_be_focused()
    page.keyboard.insert_text("Refund at most {lookups.order.total}.")

    expect(page.locator("[name=trial-arguments]")).to_have_value("amount: 0")
    page.fill("[name=trial-arguments]", "amount: 80")
    page.fill("[name=trial-lookups]", "order: {total: 50}")
    page.fill("[name=tests]", TESTS)
    expect(page.locator("#trial-result")).to_contain_text("Refund at most 50.")
    expect(page.locator("#trial-result")).to_contain_text("Tests passing: 1 of 1")
    click_button(page, "Save")
    click_button(page, "Enforce")
    expect(page.get_by_text("The policy is now enforced.")).to_be_visible()
    assert BusinessPolicy.objects.get(name="refunds").spec.mode == "enforce"
