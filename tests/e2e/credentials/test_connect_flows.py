import asyncio
import subprocess
import sys
import threading

import httpx
import httpx2
import pytest
from django.utils import timezone
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect
from yarl import URL

from benchmarks.harness import find_free_port, wait_until
from registry.importing.candidates import UnimportableError
from registry.models import Source
from tests.support import oauth_mcp_server
from tests.support.authorization_server import AuthorizationServer, store_connection
from tests.support.notes import is_listening
from tests.support.scenario import click_button, get_outcome, make_read_tool, run_in_thread
from toolhub.access.models import Agent
from toolhub.credentials.connections import FLOW_LIFETIME
from toolhub.credentials.models import Credential, PendingConnection
from toolhub.credentials.store import compute_destination


@pytest.fixture
def mcp_url():
    port = find_free_port()
    with subprocess.Popen([sys.executable, oauth_mcp_server.__file__, str(port)]) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_sdk_server_is_discovered_imported_and_connected_through_elicitation(scenario, console, mcp_url):
    source = {"name": "accounts", "kind": "mcp", "url": mcp_url, "allow_private_network": True}
    scenario.apply_config(sources=[source | {"auth": {"type": "user_oauth2"}}])
    with pytest.raises(UnimportableError, match="connect an account"):
        scenario.import_document(None, "accounts")
    page = console(at="/sources/accounts/")
    page.context.request.get(page.get_by_role("link", name="Connect an account").get_attribute("href"))
    scenario.import_document(None, "accounts")
    scenario.apply_config(
        roles=[{"name": "support", "grants": [{"tools": ["*"]}]}],
        agents=[{"name": "bot", "roles": ["support"], "connect_return_url": f"{scenario.service.url}/connected"}],
    )
    bot = scenario.create_agent_client()
    [tool] = bot.get_tools()

    def connect_account(url):
        return_url = httpx.get(url, follow_redirects=True, trust_env=False).url
        body = {"code": URL(str(return_url)).query["code"]}
        bot.post("/api/v1/connections/complete", json=body, headers={"Toolhub-Subject": "u1"}).raise_for_status()

    async def call_tool(action):
        async def answer_elicitation(context, params):
            if action == "accept":
                # The user finishes in the browser after the client has answered.
                threading.Thread(target=connect_account, args=[params.url]).start()
            return types.ElicitResult(action=action)

        headers = {"Authorization": f"Bearer {bot.token}", "Toolhub-Subject": "u1"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            transport = streamable_http_client(f"{scenario.url}/mcp", http_client=http)
            async with Client(transport, elicitation_callback=answer_elicitation) as client:
                return await client.call_tool(tool, {})

    declined = run_in_thread(asyncio.run, call_tool("decline"))
    assert declined.is_error
    assert declined.meta["toolhub/call"]["connect_url"] in declined.content[0].text
    assert "account-2, 1 client" in run_in_thread(asyncio.run, call_tool("accept")).content[0].text
    reply = bot.call(tool)
    assert (reply["attempts"], "account-2" in reply["content"]) == (2, True)


def test_console_restricts_connection_to_its_subject(scenario, console):
    bot = scenario.setup_agent(make_read_tool(), source={"auth": {"type": "user_token"}})
    source = Source.objects.get(name="shop")
    PendingConnection.objects.create(
        id="link1",
        source=source,
        destination=compute_destination(source.spec),
        subject_origin="user",
        subject="rita",
        requesting_agent=Agent.objects.get(name="bot"),
        expires_at=timezone.now() + FLOW_LIFETIME,
    )
    admin = console(at="/connect/link1/")
    expect(admin.locator("main")).to_contain_text("for another user")
    page = console("rita", at="/connect/link1/")
    page.get_by_label("Personal access token").fill("personal-token-1")
    click_button(page, "Connect")
    expect(page.get_by_role("heading")).to_have_text("Connected to shop")
    assert Credential.objects.get().user.name == "rita"
    page.goto("/account/")
    click_button(page, "Disconnect")
    expect(page.get_by_text("Disconnected from shop.")).to_be_visible()
    assert not Credential.objects.exists()

    store_connection(bot, {"access_token": "personal-token-1"})
    admin.goto("/tools/get_order/")
    admin.get_by_label("For the subject").fill("u1")
    click_button(admin, "Send the call")
    expect(admin.locator("#try-result")).to_contain_text("cannot be run from the console")
    assert scenario.service.requests == []

    admin.goto("/sources/shop/edit/")
    admin.get_by_label("Sign-in").select_option("user_oauth2")
    for name in ("authorization_url", "token_url", "client_id"):
        admin.locator(f"[name=auth__{name}]").fill(f"{scenario.service.url}/{name}")
    admin.get_by_label("Send no resource").check()
    click_button(admin, "Save")
    expect(admin.locator("dl.facts").get_by_text("user_oauth2")).to_be_visible()
    assert Source.objects.get(name="shop").spec.auth.resource == ""
    admin.goto("/sources/shop/edit/")
    expect(admin.get_by_label("Send no resource")).to_be_checked()


def test_kill_during_refresh_ends_in_a_request_to_reconnect(scenario):
    server = AuthorizationServer(scenario.service)
    bot = scenario.setup_agent(make_read_tool(timeout_ms=2000, deadline_ms=2000), source={"auth": server.auth})
    store_connection(bot, server.issue_tokens(expires_in=0))
    server.response_options = {"until": threading.Event()}
    reply = bot.call("get_order", wait=0)
    # The server has consumed the refresh token, and its response never arrives.
    wait_until(lambda: len(server.access_tokens) == 2)
    scenario.toolhub.find_processes("calls-worker")[0].kill()
    server.response_options = {}
    assert bot.call("get_order")["error"]["connect_url"]
    scenario.execute_sql("UPDATE execution_opencall SET due_at = now() - interval '1 minute'")
    assert get_outcome(bot.result(reply, 40)) == "connection_required"
    store_connection(bot, server.issue_tokens(expires_in=0))
    assert bot.call("get_order")["status"] == "success"
