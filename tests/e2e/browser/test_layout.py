import httpx
import pytest
from playwright.sync_api import expect

from tests.support.scenario import click_button


@pytest.mark.parametrize(("width", "is_initially_open"), [(1280, True), (375, False)])
def test_menu_button_toggles_sidebar(console, width, is_initially_open):
    page = console(at="/", viewport={"width": width, "height": 800})
    expect(page.locator("#nav-sidebar")).to_be_visible(visible=is_initially_open)
    click_button(page, "Show or hide the menu")
    expect(page.locator("#nav-sidebar")).to_be_visible(visible=not is_initially_open)


def test_content_security_policy_blocks_inline_script(scenario, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(scenario.url)
        with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
            page.evaluate(
                "document.body.insertAdjacentHTML('beforeend', '<img src=/static/ onerror=\"window.ran = 1\">')"
            )
        assert page.evaluate("window.ran") is None


@pytest.mark.parametrize("path", ["/static/missing.js", "/static/plotly/missing.js"])
def test_missing_static_file_returns_404(toolhub, path):
    assert httpx.get(toolhub.url + path, trust_env=False).status_code == 404
