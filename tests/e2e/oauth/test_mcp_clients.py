"""The official SDKs and the conformance suite sign in through a real browser."""

import asyncio
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from playwright.sync_api import expect

from benchmarks.harness import find_free_port, wait_until
from tests.support.fixtures import BROWSER_TIMEOUT_MS
from tests.support.oauth import OAuthClient, post_mcp_call, setup_sign_in
from tests.support.scenario import PASSWORD, click_button
from tests.support.service import MockResponse
from toolhub.access.models import User


class MemoryStorage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.fixture
def page(scenario, service, browser, password_hash):
    """A page that may navigate to a client's callback, which the `console` fixture forbids."""
    setup_sign_in(scenario)
    User.objects.filter(name="emma").update(password=password_hash)
    service.set_responses("/callback", MockResponse({}))
    with browser.new_context(base_url=scenario.url) as context:
        page = context.new_page()
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def sign_in_and_allow(page, url, client_name, agent=None):
    """Return the query parameters of the callback."""
    page.goto(url)
    page.fill("[name=login]", "emma")
    page.fill("[name=password]", PASSWORD)
    click_button(page, "Sign in")
    expect(page.locator("main")).to_contain_text(re.compile(rf"{client_name}.*127\.0\.0\.1.*bot", re.DOTALL))
    if agent:
        page.get_by_role("radio", name=agent).check()
    click_button(page, "Allow")
    page.wait_for_url(re.compile(r"/callback\?"))
    return httpx.URL(page.url).params


def test_python_sdk_user_signs_in_confirms_and_revokes(scenario, service, page):
    scenario.apply_config(agents=[{"name": "assistant", "oauth": {"groups": ["sales"]}}])
    storage, urls, callbacks = MemoryStorage(), Queue(), Queue()

    async def call_tools():
        auth = OAuthClientProvider(
            f"{scenario.url}/mcp",
            OAuthClientMetadata(client_name="Python SDK", redirect_uris=[f"{service.url}/callback"]),
            storage,
            redirect_handler=lambda url: asyncio.to_thread(urls.put, url),
            callback_handler=lambda: asyncio.to_thread(callbacks.get, timeout=90),
        )
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{scenario.url}/mcp", http_client=http)) as client,
        ):
            return [await client.call_tool(tool, {"order_id": "1"}) for tool in ("get_order", "refund")]

    with ThreadPoolExecutor() as pool:
        results = pool.submit(asyncio.run, call_tools())
        parameters = sign_in_and_allow(page, urls.get(timeout=90), "Python SDK", agent="bot")
        callbacks.put(AuthorizationCodeResult(**parameters))
        assert not results.result()[0].is_error

    page.goto("/")
    expect(page.locator("#calls")).to_contain_text("get_order")
    expect(page.get_by_role("link", name="Approvals")).to_have_count(0)
    page.locator("#confirmations a").click()
    click_button(page, re.compile("Approve|Confirm"))
    wait_until(scenario.query_calls(tool="refund", status="success").exists)

    page.goto("/account/")
    click_button(page, "Revoke")
    expect(page.locator("#clients")).not_to_contain_text("Python SDK")
    scenario.wait_for_reload()
    assert post_mcp_call(scenario.url, storage.tokens.access_token).status_code == 401


def test_typescript_sdk_signs_in_and_refreshes(scenario, service, page, node_modules):
    script = Path(__file__).with_name("sdk_client.mjs")
    command = ["node", script, node_modules, f"{scenario.url}/mcp", f"{service.url}/callback"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        code = sign_in_and_allow(page, process.stdout.readline(), "TypeScript SDK")["code"]
        assert not json.loads(process.communicate(code, timeout=90)[0])["isError"]
    assert scenario.query_calls(status="success").get().subject == "emma"


def test_authorization_server_scenarios_pass(scenario, page, node_modules, tmp_path):
    command = ["node", node_modules / "@modelcontextprotocol/conformance/dist/index.js", "authorization"]
    command += ["--url", scenario.url, "--resource", f"{scenario.url}/mcp", "--port", str(find_free_port())]
    command += ["--client-id", OAuthClient(scenario).client_id]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            url = next(match[0] for line in process.stdout if (match := re.search(r"http\S+/authorize\?\S+", line)))
            sign_in_and_allow(page, url, "Desk")
            output = process.communicate(timeout=90)[0]
        finally:
            process.kill()
    assert process.returncode == 0, output
