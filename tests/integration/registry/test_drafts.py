from playwright.sync_api import expect

from tests.support.scenario import click_button, make_write_tool


def test_lists_and_filters_describe_live_version(scenario, console):
    scenario.setup_agent(make_write_tool(risk="high"))
    admin = scenario.get_user_client("ada")
    draft = admin.patch("/tools/refund", json={"side_effect": "readonly", "risk": "low"}).json()
    assert (draft["risk"], draft["live_risk"], draft["live_side_effect"]) == ("low", "high", "write")

    def count_tools(**filters):
        return len(admin.get("/tools", params=filters).json()["results"])

    assert [count_tools(risk="high", side_effect="write"), count_tools(risk="low")] == [1, 0]
    page = console(at="/tools/refund/")
    expect(page.get_by_text("Every call waits for a reviewer")).to_be_visible()
    for path in ("/matrix/", "/tools/"):
        page.goto(path)
        expect(page.locator("tbody tr")).to_contain_text("Write High risk")
    page.get_by_label("refund").check()
    click_button(page, "Publish…")
    expect(page.locator(".figures strong")).to_have_text(["1", "0", "0"])
    admin.post("/tools/refund/withdraw").raise_for_status()
    assert count_tools(risk="low") == 1
