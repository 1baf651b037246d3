import json
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.scenario import get_outcome, make_write_tool
from tests.support.service import MockResponse
from toolhub.execution.models import KillSwitch

REFUND_ARGUMENTS = {"order_id": "A", "amount": 5}


def settle_call(scenario, reply, outcome, by="rita"):
    return scenario.get_user_client(by).post(
        f"/unknown-outcomes/{reply['id']}/settle", json={"outcome": outcome, "comment": "Checked."}
    )


@pytest.fixture
def unknown_call(scenario):
    scenario.service.set_responses("/refunds", MockResponse(status=502), MockResponse({"refund": 2}))
    bot = scenario.setup_agent(make_write_tool())
    return bot, bot.call("refund", REFUND_ARGUMENTS)


@pytest.mark.parametrize(
    "failure",
    [MockResponse(status=500), MockResponse(disconnect=True), MockResponse(delay=5)],
    ids=["5xx", "connection lost", "deadline"],
)
def test_write_with_unknown_outcome_is_never_resent(scenario, failure):
    scenario.service.set_responses("/refunds", failure, MockResponse({"ok": True}))
    bot = scenario.setup_agent(
        make_write_tool(timeout_ms=400, fallback={"tool": "other"}), make_write_tool("other", "/other")
    )
    first = bot.call("refund", REFUND_ARGUMENTS)
    assert (get_outcome(first), first["error"]["retryable"], "Do not send it again" in first["content"]) == (
        "outcome_unknown",
        False,
        True,
    )
    assert bot.call("refund", REFUND_ARGUMENTS) == first | {"replayed": True}
    other_conversation_reply = bot.call("refund", REFUND_ARGUMENTS, conversation="other")
    assert [
        get_outcome(reply)
        for reply in (
            other_conversation_reply,
            bot.follow_up(first, "repeat"),
            bot.follow_up(other_conversation_reply, "repeat"),
        )
    ] == ["duplicate"] * 3
    assert len(scenario.service.requests) == 1
    assert [
        row["id"] for row in scenario.get_user_client("rita").get("/unknown-outcomes?state=open").json()["results"]
    ] == [first["id"]]


def test_settle_as_happened_reports_success(scenario, unknown_call):
    bot, first = unknown_call
    assert settle_call(scenario, first, "happened").status_code == 200
    assert [
        get_outcome(bot.result(first)),
        get_outcome(bot.call("refund", REFUND_ARGUMENTS)),
        len(scenario.service.requests),
    ] == [
        "success",
        "success",
        1,
    ]
    record = scenario.get_call_record(first)
    assert (record["error_code"], [(event["kind"], event["actor"]) for event in record["events"]]) == (
        "outcome_unknown",
        [("happened", "rita")],
    )
    assert settle_call(scenario, first, "did_not_happen", by="remy").status_code == 409


def test_settle_as_not_happened_allows_retry(scenario, unknown_call):
    bot, first = unknown_call
    settle_call(scenario, first, "did_not_happen")
    assert bot.result(first)["error"]["retryable"]
    assert bot.call("refund", REFUND_ARGUMENTS)["data"] == {"refund": 2}


def test_rerun_reuses_upstream_key_and_replays_to_agent(scenario, unknown_call, console):
    bot, first = unknown_call
    page = console("rita", "/", viewport={"width": 1440, "height": 900})
    page.get_by_role("link", name="Unknown outcomes").click()
    page.get_by_role("link", name="refund").click()
    page.get_by_role("button", name="Run it again").click()
    expect(page.get_by_text("rita ran it again")).to_be_visible()
    assert [request.headers["idempotency-key"] for request in scenario.service.requests] == [first["id"]] * 2
    retry = bot.call("refund", REFUND_ARGUMENTS)
    assert (retry["data"], retry["replayed"], retry["id"] in bot.result(first)["content"]) == (
        {"refund": 2},
        True,
        True,
    )


def test_settle_rejects_possibly_running_call(scenario):
    scenario.service.set_responses("/refunds", MockResponse(disconnect=True))
    rejection = settle_call(
        scenario, scenario.setup_agent(make_write_tool()).call("refund", REFUND_ARGUMENTS), "did_not_happen"
    )
    assert (rejection.status_code, "may still be working" in rejection.text) == (409, True)


@pytest.mark.parametrize("blocker", ["kill switch", "business error"])
def test_rerun_without_effect_leaves_outcome_open(scenario, unknown_call, blocker):
    bot, first = unknown_call
    if blocker == "kill switch":
        scenario.get_user_client("ada").post("/kill-switches", json={"scope": "writes"})
    scenario.service.set_responses("/refunds", MockResponse({"error": "no"}, 409))
    assert settle_call(scenario, first, "run_again").json()["state"] == "open"
    assert scenario.get_call_record(first)["settlement"] is None
    KillSwitch.objects.all().delete()
    scenario.apply_and_wait(tools=[make_write_tool(description="A new generation.")])
    assert [
        get_outcome(bot.result(first)),
        get_outcome(bot.call("refund", REFUND_ARGUMENTS, conversation="other")),
    ] == [
        "outcome_unknown",
        "duplicate",
    ]
    assert settle_call(scenario, first, "happened").status_code == 200
    assert scenario.get_call_record(first)["settlement"] == "happened"


def test_settlement_replaces_unknown_outcome_in_every_view(scenario, console):
    scenario.service.set_responses("/refunds", MockResponse(status=502))
    bot, conversation = scenario.setup_agent(make_write_tool()), str(uuid.uuid4())
    first = bot.call("refund", REFUND_ARGUMENTS, conversation=conversation)
    assert bot.call("refund", REFUND_ARGUMENTS, conversation=conversation)["replayed"]
    assert scenario.get_call_record(first)["settlement"] is None
    settle_call(scenario, first, "happened")
    analyst = scenario.get_user_client("anna")
    listed_calls = analyst.get("/calls", params={"conversation": conversation}).json()["results"]
    exported = map(json.loads, analyst.get("/calls/export", params={"conversation": conversation}).text.splitlines())
    outcomes = [(call["error_code"], call["settlement"]) for call in (*listed_calls, *exported)]
    assert outcomes == [("outcome_unknown", "happened")] * 4
    page = console("anna", f"/calls/?conversation={conversation}")
    expect(page.locator("tbody .badge.good")).to_have_text(["Settled: it happened"] * 2)
    page.goto(f"/calls/{first['id']}/")
    expect(page.locator(".lead .badge")).to_have_text("Settled: it happened")
    assert "Outcome unknown" not in page.locator(".page").inner_text()
    page.get_by_role("link", name=conversation).click()
    expect(page.locator(".timeline .badge.good")).to_have_text(["Settled: it happened"] * 2)


def test_second_click_on_settle_button_changes_nothing(scenario, unknown_call, console):
    bot, first = unknown_call
    scenario.service.set_responses("/refunds", MockResponse(status=502))
    other = bot.call("refund", {"amount": 6})
    page = console("rita", f"/unknown-outcomes/{first['id']}/")
    card_top, box = page.locator("article").bounding_box()["y"], page.get_by_text("It did not happen").bounding_box()
    page.mouse.click(box["x"] + 20, box["y"] + 10)
    expect(page.locator("article footer")).to_contain_text("Settled: it did not happen")
    page.mouse.click(box["x"] + 20, box["y"] + 10)
    page.reload()
    expect(page).to_have_url(f"/unknown-outcomes/{first['id']}/")
    assert page.locator("article").bounding_box()["y"] == card_top
    assert [len(scenario.get_call_record(reply)["events"]) for reply in (first, other)] == [1, 0]
