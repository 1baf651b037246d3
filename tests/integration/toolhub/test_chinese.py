"""Check the Simplified Chinese catalog and the console's language negotiation."""

import pytest
from django.test import Client
from django.utils import translation

from tests.support.scenario import make_write_tool
from toolhub.access.models import User


@pytest.mark.parametrize(
    ("accepted", "language", "text"),
    [("zh-CN,zh;q=0.9,en;q=0.8", "zh-hans", "双重验证"), ("de", "en", "Second factor"), ("", "en", "Second factor")],
)
def test_console_follows_accept_language(scenario, accepted, language, text):
    client = Client(headers={"host": "localhost", "accept-language": accepted})
    client.force_login(User.objects.get(name="ada"))

    # The middleware leaves its language active in this thread, where later tests run.
    with translation.override("en"):
        page = client.get("/account/")

    assert page.headers["Content-Language"] == language
    assert text in page.text


def test_decision_reasons_and_warnings_are_translated(scenario, console):
    held = scenario.setup_agent(make_write_tool(risk="high")).call("refund")
    scenario.apply_config(teams=[{"name": "idle", "grants": []}])
    page = console()

    def fetch_page(language, path):
        return page.request.get(path, headers={"Accept-Language": language}).text()

    assert ["Nobody is in the group" in fetch_page(language, "/") for language in ("en", "zh-CN")] == [True, False]
    assert "角色 support 的第 1 条授权" in fetch_page("zh-CN", f"/calls/{held['id']}/")
    assert "High risk" not in fetch_page("zh-CN", f"/approvals/{held['id']}/")
