import uuid

from playwright.sync_api import expect

from benchmarks.harness import wait_until
from tests.support.scenario import click_button, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.policy.models import BusinessPolicy, Violation
from toolhub.policy.violations import index_next_batch


def test_monitored_violation_is_counted_tested_and_enforced(scenario, console):
    name, secret = f"p{uuid.uuid4().hex[:8]}", "s3cret-value-42"
    properties = {"order_id": {"type": "string"}, "amount": {"type": "number"}, "pin": {"type": "string"}}
    tools = make_read_tool(), make_write_tool(properties=properties, secret_parameters=["pin"])
    bot = scenario.setup_agent(*tools, grants=[{"tools": ["*"]}, {"tools": ["get_order"]}])
    lookups = {"order": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}}
    rule = {"name": "within_total", "require": "size(history) >= 0 && args.amount <= lookups.order.total"}
    cap = {"name": "cap", "require": "args.amount < 900"}
    scenario.apply_and_wait(
        policies=[
            {"name": name, "tools": ["refund"], "mode": "monitor", "lookups": lookups, "rules": [rule]},
            {"name": f"{name}_cap", "tools": ["refund"], "rules": [cap]},
        ]
    )

    def call_refund(order_id, amount):
        return bot.call("refund", {"order_id": order_id, "amount": amount, "pin": secret}, conversation=name)["id"]

    scenario.service.set_responses("/orders", MockResponse({"total": 100, "note": secret}))
    call_ids = [call_refund("A", amount) for amount in (50, 200, 950)]
    scenario.service.set_responses("/orders", MockResponse({}, status=404))
    failed_lookup_call_id = call_refund("B", 5)
    wait_until(lambda: not index_next_batch() and Violation.objects.filter(policy=name).count() == 3)

    admin = scenario.get_user_client("ada")

    def list_counts(**filters):
        rules = admin.get("/violations", params=filters).raise_for_status().json()["rules"]
        return [(row["rule"], row["enforced"], row["monitored"]) for row in rules if row["policy"].startswith(name)]

    assert list_counts() == list_counts(source="shop") == [("within_total", 0, 3), ("cap", 1, 0)]
    assert list_counts(agent="other") == list_counts(until="2025-01-01T00:00:00Z") == []
    assert admin.get("/calls", params={"violation": name, "violation_mode": "enforce"}).json()["results"] == []
    scenario.apply_config(
        teams=[{"name": "readers", "grants": [{"tools": ["get_order"], "rights": ["view"]}]}],
        users=[{"name": "tom", "groups": ["readers"]}],
    )
    assert scenario.get_user_client("tom").get("/violations").json()["rules"] == []

    page = console(at=f"/calls/{failed_lookup_call_id}/")
    click_button(page, f"Add as a test of {name}")
    expect(page.get_by_text("This call cannot become a test.")).to_contain_text("The lookup get_order ended as")
    page.goto(f"/calls/{call_ids[1]}/")
    click_button(page, f"Add as a test of {name}")
    expect(page.get_by_text("It expects the decision deny.")).to_be_visible()
    [test] = BusinessPolicy.objects.get(name=name).spec.tests
    assert (test.lookups["order"]["total"], test.expect.violations) == (100, ["within_total"])
    assert [call.arguments["amount"] for call in test.history] == [50]
    assert secret not in str(test)

    page.goto("/agents/bot/")
    expect(page.locator("#least-privilege pre")).to_contain_text("name: bot-minimal")

    page.goto("/insights/policies/")
    click_button(page, f"Enforce {name}")
    wait_until(lambda: BusinessPolicy.objects.get(name=name).spec.mode == "enforce")
    page.goto("/insights/policies/")
    page.locator(f'a[href*="violation={name}/within_total"]').click()
    expect(page.locator("tbody tr")).to_have_count(3)
