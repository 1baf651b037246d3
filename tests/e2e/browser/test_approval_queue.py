"""Decisions update the queue without moving any card."""

import pytest
from playwright.sync_api import expect

from approvals.models import ApprovalRequest
from tests.support.scenario import click_button, get_outcome, make_write_tool
from tests.support.service import MockResponse

READ_POSITIONS = "cards => cards.map(card => [card.getBoundingClientRect().top, card.offsetHeight])"


@pytest.fixture
def bot(scenario):
    return scenario.setup_agent(make_write_tool(risk="high"))


def hold_calls(bot, count):
    return [bot.call("refund", {"amount": amount}) for amount in range(count)]


def open_queue(console, width=1280, height=1600):
    page = console("rita", "/approvals/", viewport={"width": width, "height": height})
    page.evaluate("document.fonts.ready")
    return page


def read_positions(page):
    return page.locator("article").evaluate_all(READ_POSITIONS)


def get_states():
    return list(ApprovalRequest.objects.order_by("id").values_list("state", flat=True))


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
def test_repeated_click_or_shortcut_decides_one_card(scenario, bot, console, width):
    scenario.service.set_responses("/refunds", MockResponse(), MockResponse(status=422))
    hold_calls(bot, 3)
    page = open_queue(console, width)
    cards, positions = page.locator("article"), read_positions(page)
    pointer = get_center(cards.first.get_by_role("button", name="Approve"))
    page.mouse.click(*pointer)
    expect(cards.first).to_contain_text("Approved and carried out")
    page.mouse.click(*pointer)
    page.keyboard.type("ja\n")
    expect(cards.nth(1)).to_contain_text("Approved, but it failed")
    page.keyboard.type("a\na\n")
    expect(cards.nth(1)).to_be_focused()
    assert (get_states(), read_positions(page)) == (["approved", "approved", "pending"], positions)


def test_queue_updates_do_not_move_cards(scenario, bot, console):
    held = hold_calls(bot, 4)
    page = open_queue(console, height=700)
    cards = page.locator("article")
    cards.nth(3).get_by_label("Comment").fill("Keep this.")
    cards.nth(3).get_by_label("Pick").check()
    cards.nth(2).get_by_label("Comment").focus()
    cards.nth(3).get_by_role("button", name="Approve").scroll_into_view_if_needed()
    positions = read_positions(page)
    page.route("**/approvals/", lambda route: route.abort(), times=1)
    cards.nth(3).get_by_role("button", name="Approve").dispatch_event("click")
    expect(cards.nth(3).locator(".decision-error")).to_contain_text("did not confirm")
    scenario.execute_sql("UPDATE approvals_approvalrequest SET expires_at = now() WHERE id = %s", held[0]["id"])
    scenario.post_decision(held[2], "reject", by="remy", comment="No.")
    bot.call("refund", {"amount": 9})
    expect(cards.nth(0)).to_contain_text("Expired")
    expect(cards.nth(2)).to_contain_text("Rejected")
    expect(cards).to_have_count(5)
    # Further typing in a comment must not trigger the shortcuts j and a.
    page.keyboard.type("ja \n")
    expect(cards.nth(2).get_by_label("Comment")).to_be_focused()
    expect(cards.nth(3).get_by_label("Comment")).to_have_value("Keep this.")
    expect(cards.nth(3).get_by_label("Pick")).to_be_checked()
    assert read_positions(page)[:4] == positions
    assert get_states() == ["expired", "pending", "rejected", "pending", "pending"]


def test_decisions_preserve_input_and_bulk_sends_comments(bot, console):
    held = hold_calls(bot, 4)
    page = open_queue(console)
    cards, positions = page.locator("article"), read_positions(page)
    cards.nth(1).get_by_label("Comment").fill("Offer a repair.")
    cards.nth(3).get_by_label("Comment").fill("Not decided.")
    for index in (1, 2):
        cards.nth(index).get_by_label("Pick").check()
    page.get_by_label("Comment for all").fill("Too much.")
    cards.first.get_by_role("button", name="Approve").click()
    expect(cards.first).to_contain_text("Approved")
    page.get_by_role("button", name="Reject picked").dblclick()
    expect(page.locator("article.gone")).to_have_count(3)
    assert bot.result(held[1])["content"].endswith("Their comment: Offer a repair. Too much.")
    assert bot.result(held[2])["content"].endswith("Their comment: Too much.")
    expect(cards.nth(3).get_by_label("Comment")).to_have_value("Not decided.")
    expect(page.locator(".decision-error:visible")).to_have_count(0)
    assert read_positions(page) == positions
    page.reload()
    assert (cards.count(), get_states()) == (1, ["approved", "rejected", "rejected", "pending"])


def test_bulk_vote_does_not_count_for_later_stage(scenario, console):
    scenario.apply_config(users=[{"name": "rita", "groups": ["reviewers", "finance"]}])
    policy = {"name": "all", "tools": ["*"], "stages": [{"by": "reviewers"}, {"by": "finance"}]}
    bot = scenario.setup_agent(make_write_tool(), policies=[policy])
    [held] = hold_calls(bot, 1)
    page = open_queue(console)
    cards = page.locator("article")
    page.route("**/approvals/?stamp", lambda route: route.abort())
    cards.get_by_label("Pick").check()
    scenario.post_decision(held, by="remy")
    click_button(page, "Approve picked")
    expect(cards.locator(".decision-error")).to_contain_text("Not counted. This request has moved on")
    assert get_states() == ["pending"]
    page.unroute("**/approvals/?stamp")
    cards.nth(1).get_by_role("button", name="Approve").click()
    assert get_outcome(bot.result(held)) == "success"


def test_decision_without_script_redirects_to_same_request(bot, console):
    held = hold_calls(bot, 2)
    page = console("rita")
    page.route("**/queue*.js", lambda route: route.abort())
    page.goto("/approvals/")
    click_button(page, "Approve")
    expect(page.locator("footer .status")).to_contain_text("Approved")
    expect(page).to_have_url(f"/approvals/{held[0]['id']}/")
    assert get_states() == ["approved", "pending"]
