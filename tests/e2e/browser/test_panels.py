from playwright.sync_api import expect

from tests.support.scenario import click_button, make_read_tool


def test_lint_panel_follows_typing(scenario, console):
    scenario.setup_agent(make_read_tool())
    page = console(at="/tools/get_order/edit/")
    with page.expect_request(lambda request: "/lint/" in request.url and "Retyped" in (request.post_data or "")):
        page.locator("[name=description]").fill("Retyped")


def test_panel_is_not_replaced_by_error_or_sign_in_page(scenario, console):
    scenario.setup_agent(make_read_tool())
    page = console(at="/tools/get_order/")
    page.route("**/try/", lambda route: route.fulfill(status=429) if route.request.post_data else route.fallback())
    with page.expect_response(lambda response: response.status == 429):
        click_button(page, "Send the call")
    page.unroute("**/try/")
    click_button(page, "Send the call")
    expect(page.locator("#try-result .badge")).to_have_text("Success")
    page.context.clear_cookies(name="toolhub_session")
    click_button(page, "Send the call")
    expect(page).to_have_url("/login/?next=/tools/get_order/")
