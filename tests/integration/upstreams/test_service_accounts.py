import itertools
from urllib.parse import parse_qsl

from registry.models import Source
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.scripted_mcp import ScriptedMcp
from tests.support.service import MockResponse


def list_token_forms(scenario):
    return [dict(parse_qsl(request.body.decode())) for request in scenario.service.get_requests("/token")]


def test_rotated_refresh_token_is_kept_and_used_once(scenario):
    def issue_tokens(request):
        number = len(list_token_forms(scenario))
        tokens = {"access_token": f"access-token-{number}", "refresh_token": f"refresh-token-{number}"}
        # The first access token is due for renewal at once.
        return MockResponse(tokens | {"expires_in": 0 if number == 1 else 3600}, delay=0.1)

    scenario.service.set_responses("/token", issue_tokens)
    auth = {"token_url": f"{scenario.service.url}/token", "client_id": "hub", "refresh_token": "refresh-token-0"}
    bot = scenario.setup_agent(make_read_tool(), make_write_tool(), source={"auth": {"type": "oauth2", **auth}})
    assert get_outcome(bot.call("get_order")) == "success"
    # Reads run in the web process, and writes on the worker.
    replies = run_concurrently(lambda n: bot.call("refund" if n % 2 else "get_order", {"order_id": str(n)}), 20)
    assert set(map(get_outcome, replies)) == {"success"}
    assert [form["refresh_token"] for form in list_token_forms(scenario)] == ["refresh-token-0", "refresh-token-1"]
    assert "refresh-token-" not in scenario.dump_database()

    scenario.service.set_responses("/refunds", MockResponse(status=401), MockResponse({"ok": True}))
    scenario.service.set_responses("/token", MockResponse(status=503), issue_tokens)
    assert get_outcome(bot.call("refund")) == "success"
    assert [form["refresh_token"] for form in list_token_forms(scenario)[2:]] == ["refresh-token-2"] * 2


def test_mcp_source_sends_resource_and_replaces_revoked_token(scenario):
    server, numbers, revoked = ScriptedMcp(scenario, "stateful"), itertools.count(1), set()
    scenario.service.set_responses("/token", lambda _: MockResponse({"access_token": f"token-{next(numbers)}"}))
    scenario.service.set_responses(
        "/mcp",
        lambda request: (
            MockResponse(status=401) if request.headers["authorization"] in revoked else server.handle_request(request)
        ),
    )
    auth = {"type": "oauth2", "token_url": f"{scenario.service.url}/token", "client_id": "hub", "client_secret": "s"}
    bot = server.connect_agent(auth=auth)
    # The token is rejected first within a session, and then in the handshake of a new one.
    for number, conversation in enumerate(("c1", "c1", "c2"), 1):
        assert get_outcome(bot.call("save", {"n": number}, conversation=conversation)) == "success"
        revoked.add(f"Bearer token-{number}")
    assert [form["resource"] for form in list_token_forms(scenario)] == [f"{scenario.service.url}/mcp"] * 3


def test_import_keeps_required_scopes(scenario):
    flow = {"tokenUrl": "/token", "scopes": {"read": "", "write": "", "admin": ""}}
    scenario.import_document(
        {
            "openapi": "3.1.0",
            "security": [{"main": ["read"]}],
            "paths": {"/a": {"get": {}, "post": {"security": [{"main": ["write"]}, {"main": ["admin"]}]}}},
            "components": {"securitySchemes": {"main": {"type": "oauth2", "flows": {"clientCredentials": flow}}}},
        }
    )
    assert Source.objects.get(name="api").spec.auth.scope == "read write"
