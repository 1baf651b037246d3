from datetime import timedelta

import httpx
import pytest
from django.test import Client, override_settings
from django.utils import timezone
from oauth2_provider.models import Application

from audit.models import Change, Instance
from benchmarks.harness import wait_until
from tests.support.oauth import EMMA, REDIRECT_URI, OAuthClient, setup_sign_in
from tests.support.scenario import run_concurrently, run_in_thread
from tests.support.service import MockResponse
from toolhub.access.models import User
from toolhub.oauth import clients, consents
from toolhub.oauth.models import Consent


@pytest.fixture
def bot(scenario):
    return setup_sign_in(scenario)


@pytest.fixture
def client(scenario, bot):
    return OAuthClient(scenario)


def get_error(response):
    return response.status_code, response.json().get("error")


def test_access_token_identifies_user_on_mcp_only(scenario, bot, client):
    generation = Instance.objects.get().generation
    tokens = client.refresh_tokens(client.fetch_tokens()).json()
    assert (Instance.objects.get().generation, tokens["expires_in"]) == (generation, 600)
    result = client.call_tool(tokens).json()["result"]
    assert not result["isError"], result
    for header in ({"Toolhub-Subject": "ada"}, {"Toolhub-Subject-Attributes": '{"groups": ["admins"]}'}):
        assert client.call_tool(tokens, **header).json()["result"]["isError"]
    assert set(scenario.query_calls().values_list("subject", "subject_origin")) == {("emma", "user")}
    assert scenario.query_calls(status="success").count() == 1
    authorization = {"Authorization": f"Bearer {tokens['access_token']}"}
    confirm_path = f"/api/v1/calls/{scenario.query_calls()[0].pk}/confirm"
    for path in ("/api/v1/calls", confirm_path, "/api/v1/manage/approvals/decide"):
        assert bot.post(path, json={}, headers=authorization).status_code == 401
    dump = scenario.dump_database()
    assert [name for name in ("access_token", "refresh_token") if tokens[name] in dump] == []


def test_authorize_and_token_endpoints_reject_invalid_requests(client):
    for overrides in (
        {"client_id": "unknown"},
        {"client_id": "\0"},
        {"redirect_uri": "http://127.0.0.1/other"},
        {"code_challenge": None},
        {"code_challenge": "a" * 200},
        {"code_challenge_method": "plain"},
        {"response_type": "token"},
        {"resource": "https://other.example.com/mcp"},
    ):
        path = client.build_authorization_path(**overrides)
        assert client.browser.get(path).status_code == 400, overrides
        assert client.submit_consent(**overrides).get("Location", "/") == "/", overrides
    assert client.submit_consent(agent="other")["Location"] == "/"
    other_site = Client(enforce_csrf_checks=True, headers={"host": "localhost"})
    other_site.cookies = client.browser.cookies
    assert other_site.post(client.build_authorization_path(), {"decision": "allow", "agent": "bot"}).status_code == 403
    denial = httpx.URL(client.submit_consent("deny")["Location"]).params
    assert (denial["error"], denial["state"], denial["iss"]) == ("access_denied", "s1", client.url)
    assert not Consent.objects.exists()

    code = client.fetch_code()
    for overrides, expected in (
        ({"code_verifier": "a" * 43}, (400, "invalid_grant")),
        ({"code": "unknown"}, (400, "invalid_grant")),
        ({"client_id": client.register().json()["client_id"]}, (400, "invalid_grant")),
        ({"client_id": "unknown"}, (401, "invalid_client")),
        ({"redirect_uri": "http://127.0.0.1/other"}, (400, "invalid_request")),
        ({"resource": "https://other.example.com/mcp"}, (400, "invalid_target")),
        ({"grant_type": "password"}, (400, "unsupported_grant_type")),
    ):
        assert get_error(client.redeem_code(**{"code": code} | overrides)) == expected, overrides
    tokens = client.redeem_code(code).raise_for_status().json()
    assert get_error(client.redeem_code(code)) == get_error(client.refresh_tokens(tokens)) == (400, "invalid_grant")


def test_refresh_token_reuse_revokes_only_its_family(scenario, client):
    tokens, other_tokens = client.fetch_tokens(), client.fetch_tokens()
    responses = run_concurrently(lambda index: client.refresh_tokens(tokens), 4)
    [rotated] = [response.json() for response in responses if response.status_code == 200]
    scenario.wait_for_reload()
    assert [client.call_tool(pair).status_code for pair in (tokens, rotated, other_tokens)] == [401, 401, 200]
    assert get_error(client.refresh_tokens(rotated)) == (400, "invalid_grant")
    assert Change.objects.filter(kind="user", name="emma").first().action == "client revoked after token reuse"


def test_lost_access_and_erasure_invalidate_tokens(scenario, client):
    tokens = client.fetch_tokens()
    for change in ({"groups": ["sales"]}, {"active": False}):
        scenario.apply_and_wait(users=[EMMA | change])
        response = client.call_tool(tokens)
        assert (response.status_code, "invalid_token" in response.headers["WWW-Authenticate"]) == (401, True)
        assert get_error(client.refresh_tokens(tokens)) == (400, "invalid_grant")
    scenario.apply_config(users=[EMMA])
    assert client.call_tool(tokens).status_code == 200
    client.post("revoke", data={"client_id": client.client_id, "token": tokens["access_token"]}).raise_for_status()
    scenario.wait_for_reload()
    assert (client.call_tool(tokens).status_code, client.refresh_tokens(tokens).status_code) == (401, 400)

    tokens = client.fetch_tokens()
    scenario.get_user_client("ada").post("/trail/erase", json={"subject": "emma"}).raise_for_status()
    scenario.wait_for_reload()
    assert (client.call_tool(tokens).status_code, client.refresh_tokens(tokens).status_code) == (401, 400)


def test_refresh_requires_recent_single_sign_on(client):
    form = {"grant_type": "refresh_token", "refresh_token": client.fetch_tokens()["refresh_token"]}
    User.objects.filter(name="emma").update(provider_confirmed_at=timezone.now() - timedelta(days=2))
    with override_settings(TOOLHUB_OIDC_NAME="Company"):
        response = client.browser.post("/oauth/token", form | {"client_id": client.client_id})
    assert get_error(response) == (400, "invalid_grant")


@pytest.mark.parametrize("change", ["consent", "group"])
def test_held_call_does_not_run_after_lost_access(scenario, bot, client, change):
    client.call_tool(client.fetch_tokens(), "refund")
    reply = {"id": scenario.query_calls(status="pending").get().pk}
    if change == "consent":
        consents.revoke_all_consents()
    else:
        scenario.apply_config(users=[EMMA | {"groups": ["staff"]}])
    scenario.post_decision(reply, by="emma").raise_for_status()
    assert wait_until(lambda: scenario.query_calls().exclude(status="pending").first()).error_code == "forbidden"


def test_no_token_is_issued_without_oauth_agent(scenario, client):
    code = client.fetch_code()
    scenario.grant_tools()
    assert get_error(client.register()) == (403, "access_denied")
    assert client.browser.get(client.build_authorization_path()).status_code == 403
    assert get_error(client.redeem_code(code)) == (400, "invalid_grant")


def test_registration_expires_and_is_validated_and_rate_limited(client):
    client.fetch_tokens()
    client.register().raise_for_status()
    Application.objects.update(updated=timezone.now() - timedelta(days=2))
    recent_id = client.register().json()["client_id"]
    consents.delete_expired_rows()
    assert set(Application.objects.values_list("client_id", flat=True)) == {client.client_id, recent_id}
    Consent.objects.update(updated_at=timezone.now() - timedelta(days=33))
    consents.delete_expired_rows()
    assert Application.objects.get().client_id == recent_id

    for uri in ("http://example.com/callback", "javascript://a/%0aalert(1)", "https://a.example/#b", "https://a b"):
        assert client.register(redirect_uris=[uri]).status_code == 400, uri
    for metadata in ({"redirect_uris": []}, {"grant_types": ["password"]}, {"client_name": "\0"}, {"a": "a" * 20_000}):
        assert get_error(client.register(**metadata)) == (400, "invalid_client_metadata")
    assert client.register(redirect_uris=["cursor://anysphere.cursor-mcp/oauth/callback"]).status_code == 201
    assert 429 in (client.register().status_code for _attempt in range(60))


def test_metadata_document_is_fetched_through_address_guard(scenario, service, bot, monkeypatch):
    client_id = service.url.replace("http:", "https:") + "/client.json"
    document = {"client_id": client_id, "client_name": "Desk", "redirect_uris": [REDIRECT_URI]}
    for path in ("/client.json", "/copy.json"):
        service.set_responses(path, MockResponse(document))
    with pytest.raises(clients.CIMDError, match="private address"):
        run_in_thread(clients.DocumentFetcher().fetch, client_id)

    # The mock service is on loopback and has no certificate.
    fetch_document = clients.fetch_document
    monkeypatch.setattr(
        clients, "fetch_document", lambda url: fetch_document(url.replace("https:", "http:"), allow_private=True)
    )
    client = OAuthClient(scenario, client_id)
    copy_path = client.build_authorization_path(client_id=client_id.replace("client.json", "copy.json"))
    assert run_in_thread(client.browser.get, copy_path).status_code == 400
    assert "Allow “Desk”" in run_in_thread(client.browser.get, client.build_authorization_path()).text
    assert client.call_tool(client.fetch_tokens()).status_code == 200
