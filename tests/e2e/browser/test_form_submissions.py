import re

import httpx
from playwright.sync_api import expect

from tests.support.scenario import click_button, make_write_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.access.models import Agent, Key


def post_concurrently(scenario, page, path, data):
    """Submit one rendered form several times on separate connections, so that both web processes receive it."""
    token = page.locator("[name=csrfmiddlewaretoken]").last.input_value()
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    data = {"csrfmiddlewaretoken": token, **data}
    return run_concurrently(
        lambda _index: httpx.post(scenario.url + path, data=data, cookies=cookies, trust_env=False), 6
    )


def test_key_form_takes_effect_once(scenario, console):
    scenario.apply_config(agents=[{"name": "bot"}])
    keys, page = Agent.objects.get(name="bot").keys, console(at="/agents/bot/")
    page.get_by_role("button", name="Create a key").dblclick(delay=30)
    expect(page.locator("#new-key")).to_contain_text("tha_")
    page.reload()
    expect(page.locator("#new-key")).to_have_count(0)
    assert keys.count() == 1

    click_button(page, "Rotate")
    expect(page.locator("#new-key")).to_be_visible()
    page.reload()
    expect(page.locator("#new-key")).to_have_count(0)
    expect(page.get_by_role("button", name="Rotate")).to_have_count(1)
    assert [key.expires_at is None for key in keys.all()] == [True, False]

    responses = post_concurrently(scenario, page, "/agents/bot/", {"label": "concurrent"})
    assert sorted(response.status_code for response in responses) == [200] + [302] * 5
    assert keys.filter(label="concurrent").count() == 1
    duplicate = next(response for response in responses if response.is_redirect)
    page.context.add_cookies([{"name": "messages", "value": duplicate.cookies["messages"], "url": scenario.url}])
    page.goto(duplicate.headers["location"])
    expect(page.get_by_text("already submitted")).to_be_visible()


def test_rejected_form_can_be_reloaded(scenario, console):
    page = console(at="/account/")
    page.get_by_label("Expires in").fill("soon")
    with page.expect_navigation():
        click_button(page, "Create a key")
    page.reload()
    expect(page.get_by_text("Write a plain number")).to_be_visible()
    expect(page.get_by_label("Expires in")).to_have_value("soon")


def test_try_sends_write_once_per_submission(scenario, console):
    scenario.service.set_responses("/refunds", MockResponse({"ok": True}))
    scenario.setup_agent(make_write_tool(idempotent=True))
    page = console(at="/tools/refund/")
    page.get_by_label("Arguments").fill('{"order_id": "A"}')
    with page.expect_response(re.compile("/try/")):
        page.get_by_role("button", name="Send the call").click()
    expect(page.get_by_text("See its record")).to_be_visible()
    # The second click of a double click, after a fast response has enabled the button again.
    page.get_by_role("button", name="Send the call").dispatch_event("click", {"detail": 2})
    with page.expect_response(re.compile("/try/")):
        page.get_by_label("Arguments").fill('{"order_id": "B"}')
        page.get_by_role("button", name="Send the call").click()
    post_concurrently(scenario, page, "/tools/refund/try/", {"agent": "bot", "arguments": '{"order_id": "C"}'})
    assert [request.json["order_id"] for request in scenario.service.requests] == ["A", "B", "C"]


def test_api_rejects_second_rotation(scenario):
    scenario.apply_config(agents=[{"name": "bot"}])
    admin = scenario.get_user_client("ada")
    key_id = admin.post("/keys", json={"agent": "bot"}).json()["id"]
    responses = run_concurrently(lambda _index: admin.post(f"/keys/{key_id}/rotate", json={}), 2)
    assert sorted(response.status_code for response in responses) == [201, 409]
    replacement = Key.objects.filter(agent__name="bot").exclude(pk=key_id).get()
    assert admin.post(f"/keys/{replacement.pk}/rotate", json={}).json()["expires_at"] is None
