"""Check how an approval request reports an earlier write and the outcome of its own call."""

from playwright.sync_api import expect

from benchmarks.harness import wait_until
from tests.support.scenario import get_outcome, make_write_tool
from tests.support.service import MockResponse


def get_request(scenario, reply):
    return scenario.get_user_client("rita").get(f"/approvals/{reply['id']}").json()


def approve_and_wait(scenario, bot, held):
    scenario.post_decision(held).raise_for_status()
    return bot.result(held)


def settle_call(scenario, reply, outcome):
    response = scenario.get_user_client("rita").post(
        f"/unknown-outcomes/{reply['id']}/settle", json={"outcome": outcome}
    )
    return response.raise_for_status().json()


def test_rerun_warns_that_write_may_have_happened(scenario, console):
    scenario.service.set_responses("/refunds", MockResponse(status=502), MockResponse())
    channel = {"name": "chat", "kind": "slack", "url": f"{scenario.service.url}/hook", "allow_private_network": True}
    scenario.apply_config(channels=[channel])
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    first = approve_and_wait(scenario, bot, bot.call("refund", {"amount": 5}))
    assert (get_outcome(first), get_request(scenario, first)["earlier_write"]) == ("outcome_unknown", None)
    rerun = get_request(scenario, {"id": settle_call(scenario, first, "run_again")["next_call_id"]})
    assert rerun["earlier_write"] == {"id": first["id"], "effect": "unknown"}
    assert "may already have happened" in rerun["repeat_warning"]
    page = console("remy", "/approvals/")
    expect(page.locator("article .notice").first).to_contain_text("may already have happened")
    wait_until(
        lambda: any(b"may already have happened" in request.body for request in scenario.service.get_requests("/hook"))
    )


def test_repeat_warns_only_if_earlier_write_happened(scenario):
    scenario.service.set_responses("/refunds", MockResponse(), MockResponse(status=422))
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    succeeded = approve_and_wait(scenario, bot, bot.call("refund", {"amount": 1}, conversation="first"))
    duplicate = bot.call("refund", {"amount": 1}, conversation="second")
    assert get_outcome(duplicate) == "duplicate"
    for original in (succeeded, duplicate):
        repeated = bot.follow_up(original, "repeat")
        assert get_request(scenario, repeated)["earlier_write"] == {"id": succeeded["id"], "effect": "happened"}
        bot.follow_up(repeated, "cancel")
    failed = approve_and_wait(scenario, bot, bot.call("refund", {"amount": 2}))
    assert get_request(scenario, bot.follow_up(failed, "repeat"))["earlier_write"] is None


def test_approved_request_shows_outcome_of_its_call(scenario, console):
    scenario.service.set_responses("/refunds", MockResponse(), MockResponse(status=422), MockResponse(status=502))
    bot = scenario.setup_agent(make_write_tool(risk="high"))
    held = [bot.call("refund", {"amount": amount}) for amount in range(6)]
    assert get_request(scenario, held[0])["call_outcome"] is None
    for reply in held[:4]:
        approve_and_wait(scenario, bot, reply)
    settle_call(scenario, held[3], "did_not_happen")
    scenario.apply_and_wait(roles=[{"name": "support"}])
    approve_and_wait(scenario, bot, held[4])
    with scenario.suspend_processes("calls-worker"):
        scenario.post_decision(held[5])
        requests = scenario.get_user_client("rita").get("/approvals?state=approved").json()["results"]
        page = console("rita", "/approvals/history/")
    states = {request["id"]: request["call_outcome"]["state"] for request in requests}
    expected = ["succeeded", "failed", "outcome_unknown", "did_not_happen", "not_run", "pending"]
    assert [states[reply["id"]] for reply in held] == expected
    expect(page.locator("tbody .badge.good")).to_have_text(["Approved and carried out"])
    page.goto(f"/approvals/{held[4]['id']}/")
    expect(page.locator("footer .status")).to_contain_text("Approved, but it did not run")
    expect(page.locator("footer .status")).to_contain_text("stopped being allowed")
