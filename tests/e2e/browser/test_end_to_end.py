"""End-to-end tests against `toolhub up --demo` from a built wheel, using only the credentials that it prints."""

import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.harness import ROOT, Toolhub, wait_until
from tests.support.pages import crawl_pages, seed_demo_data
from tests.support.scenario import AgentClient, ApiClient, click_button, get_outcome

AXE_VIOLATIONS_SCRIPT = """async (exclude) => (await axe.run({exclude}, {resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes[0].html.slice(0, 200)}`)"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True)
    with Toolhub(tmp_path_factory.mktemp("demo") / "data", PYTHONPATH=str(site), PYTHONSAFEPATH="1").run_server(
        "--demo"
    ) as toolhub:
        output = toolhub.log.read_text()
        logins = {role: login for role, *login in re.findall(r"^  (\w+) +(\w+) +(\S+)$", output, re.MULTILINE)}
        with AgentClient(toolhub.url, re.search(r"Bearer (\w+)", output)[1]) as bot:
            yield toolhub, logins, bot


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def test_wheel_includes_templates_static_files_and_translations(demo):
    toolhub = demo[0]
    with httpx.Client(base_url=toolhub.url, trust_env=False) as client:
        assert "登录" in client.get("/login/", headers={"Accept-Language": "zh-CN"}).text
        assert client.get("/static/toolhub/console.css").status_code == 200
    shell_result = toolhub.run_command("shell", "-c", "from django.conf import settings; print(settings.ASSETS_DIR)")
    assert toolhub.environment["PYTHONPATH"] in shell_result.stdout


def test_call_is_approved_executed_and_audited(demo, pool, open_console):
    toolhub, logins, bot = demo

    def call_tool(tool, **arguments):
        return bot.call(tool, arguments, subject="c-1001", conversation="story")

    assert call_tool("get_order", order_id="A-1004")["data"]["refunded"] == 0
    assert get_outcome(call_tool("get_order", order_id="A-2001")) == "forbidden"
    assert get_outcome(call_tool("refund_order", order_id="A-2001", amount=10)) == "forbidden"
    future = pool.submit(bot.result, call_tool("refund_order", order_id="A-1004", amount=640), 60)

    reviewer = open_console(toolhub.url, *logins["reviewer"], viewport={"width": 390, "height": 800})
    expect(reviewer).to_have_url("/approvals/")
    card = reviewer.locator("article", has_text="Refund 640 on order A-1004")
    expect(card).to_contain_text("totals.refunded > 500")
    card.get_by_label("Comment").fill("The photo shows the damage.")
    card.get_by_label("Comment").press("Enter")
    assert not future.done()
    card.get_by_role("button", name="Approve").click()
    expect(reviewer.get_by_text("Approved: Refund 640")).to_be_visible()
    assert future.result()["data"]["amount"] == 640
    assert call_tool("get_order", order_id="A-1004")["data"]["refunded"] == 640

    analyst = open_console(toolhub.url, *logins["analyst"])
    expect(analyst.get_by_text("generated history")).to_be_visible()
    analyst.get_by_role("link", name="More failures").click()
    expect(analyst.locator("div.bars")).to_contain_text("support-bot")
    bars = analyst.locator(".plot .bars .point")
    bars.first.wait_for(state="attached")
    heights = bars.evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    # The chart steps that contain the incident depend on the current time.
    bars.nth(statistics.median_low(step for step, height in enumerate(heights) if height)).click(force=True)
    expect(analyst).to_have_url(re.compile("/calls/.*cause=failures.*since="))
    expect(analyst.locator("tbody")).to_contain_text("Timeout")
    analyst.goto("/calls/")
    analyst.get_by_label("Conversation").fill("story")
    analyst.get_by_label("Error", exact=True).select_option("forbidden")
    expect(analyst.locator("tbody a")).to_have_text(["refund_order", "get_order"])
    analyst.get_by_role("link", name="refund_order").click()
    expect(analyst.locator(".timeline")).to_contain_text("lookup.user_id == subject.id")
    analyst.goto("/calls/?conversation=story&tool=refund_order&status=success")
    analyst.get_by_role("link", name="refund_order").click()
    steps = [
        "called it through REST",
        "Looked up get_order",
        "Allowed by role support",
        "Held for approval",
        "Approved by rita",
    ]
    expect(analyst.locator(".timeline h3")).to_contain_text([*steps, "Sent to shop", "Success"])
    expect(analyst.get_by_text("The photo shows the damage.")).to_be_visible()


def test_wrong_tool_choice_is_flagged_fixed_and_released(demo, open_console):
    toolhub, logins, bot = demo
    request = "Which of my gifts from you can I still spend when I next buy something?"
    wrong_call = bot.call(
        "query_user_orders", {"user_id": "c-1001"}, subject="c-1001", conversation="c", request=request
    )

    analyst = open_console(toolhub.url, *logins["analyst"])
    analyst.goto(f"/calls/{wrong_call['id']}/")
    analyst.get_by_label("What was wrong with it?").fill("They meant coupons.")
    click_button(analyst, "Flag as a bad case")
    case = analyst.get_by_role("link", name="Flagged: query_user_orders")
    wait_until(lambda: analyst.goto("/cases/") and case.count())
    case.click()
    expect(analyst.get_by_label("The user asked")).to_have_value(request)
    analyst.get_by_label("Cause").select_option("description")
    analyst.get_by_label("The right tool").fill("query_user_coupons")
    click_button(analyst, "Add to this set")
    analyst.get_by_role("link", name="regressions").click()
    click_button(analyst, "Run on what is live")
    expect(analyst.get_by_text("ranks query_user_orders above query_user_coupons")).to_be_visible()

    admin = open_console(toolhub.url, *logins["admin"])
    admin.goto("/tools/query_user_coupons/edit/")
    admin.fill("[name=description]", "Lists the coupons and gifts that a customer can still spend. Not for orders.")
    click_button(admin, "Save as draft")
    click_button(admin, "Run the set")
    expect(admin.get_by_text("1 fixed, 0 broken")).to_be_visible()
    admin.get_by_role("link", name="query_user_coupons").click()
    click_button(admin, "Start a canary")
    click_button(admin, "100%")
    expect(admin.get_by_text("Canary 100%")).to_be_visible()
    wait_until(lambda: bot.call("query_user_coupons", {"user_id": "c-1001"}, subject="c-1001")["version"] == 2)
    expect(admin.get_by_role("row", name="Valid arguments")).to_contain_text("100%")
    click_button(admin, "Release")
    expect(admin.get_by_text("Released")).to_be_visible()

    analyst.goto("/cases/")
    case.click()
    click_button(analyst, "Mark as fixed")
    analyst.goto("/cases/?state=fixed")
    case.click()
    expect(analyst.get_by_role("link", name="query_user_coupons v2")).to_be_visible()


def test_pages_are_accessible_and_fit_phone_width(demo, open_console, node_modules, service):
    toolhub, logins, _bot = demo
    token = toolhub.run_command("key", "create", "--user", logins["admin"][0]).stdout.strip()
    with ApiClient(f"{toolhub.url}/api/v1/manage", token) as admin:
        unlinked = seed_demo_data(admin, service.url)
    page, errors = open_console(toolhub.url, *logins["admin"]), {}
    page.on("console", lambda message: message.type == "error" and errors.setdefault(page.url, message.text))

    def fetch_page(path):
        response = page.request.get(path, max_redirects=0)
        assert response.status in (200, 302), path
        return response.text()

    paths = crawl_pages(fetch_page, ["/", *unlinked]).values()
    axe = (node_modules / "axe-core/axe.min.js").read_text()
    # The themes differ only in color and both layouts have every element, so pages alternate between the themes.
    for number, path in enumerate(paths):
        page.emulate_media(color_scheme=("light", "dark")[number % 2])
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto(path)
        page.evaluate(axe)
        # Every page has the same sidebar, so it is checked once in each theme.
        violations = page.evaluate(AXE_VIOLATIONS_SCRIPT, ["#nav-sidebar"] if number > 1 else [])
        page.set_viewport_size({"width": 375, "height": 800})
        page.wait_for_function("document.documentElement.scrollWidth <= 375")
        errors |= {path: violations} if violations else {}
    assert (errors, len(paths) > 80) == ({}, True)
