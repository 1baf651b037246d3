import asyncio

import pytest

from tests.support.scenario import run_in_thread
from toolhub.credentials.discovery import DiscoveryFailed, McpDiscovery
from toolhub.upstreams.endpoint import Auth, Endpoint
from toolhub.upstreams.outcomes import UpstreamResponse

MCP_URL, ISSUER = "https://mcp.example/team/mcp", "https://login.example/tenant"


class FakeTransport:
    def __init__(self, documents):
        self.documents = documents

    async def send_request(self, request, **options):
        document = self.documents.get(request.url)
        return UpstreamResponse("ok" if document else "refused", document)


def discover_client(resource=None, server=None):
    documents = {
        "https://mcp.example/.well-known/oauth-protected-resource": {
            "resource": "https://mcp.example",
            "authorization_servers": [ISSUER],
            "scopes_supported": ["read", "write"],
            **(resource or {}),
        },
        f"{ISSUER}/.well-known/openid-configuration": {
            "issuer": ISSUER,
            "authorization_endpoint": f"{ISSUER}/authorize",
            "token_endpoint": f"{ISSUER}/token",
            **(server or {}),
        },
    }
    discovery = McpDiscovery(FakeTransport(documents), Endpoint(url=MCP_URL))
    return run_in_thread(
        asyncio.run, discovery.discover_client(Auth(type="user_oauth2", client_id="a", client_secret="b"))
    )[0]


def test_discovery_falls_back_to_root_metadata_and_openid_configuration():
    client = discover_client()
    assert (client.token_url, client.scope, client.resource, client.client_secret) == (
        f"{ISSUER}/token",
        "read write",
        "https://mcp.example",
        None,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"resource": {"resource": "https://other.example"}}, "another resource"),
        ({"resource": {"resource": "https://mcp.example/te"}}, "another resource"),
        ({"resource": {"authorization_servers": []}}, "no OAuth metadata"),
        ({"server": {"issuer": "https://login.example"}}, "another issuer"),
        ({"server": {"token_endpoint": "http://login.example/token"}}, "HTTPS"),
        ({"server": {"authorization_endpoint": "javascript:void(0)"}}, "HTTPS"),
    ],
)
def test_discovery_rejects_inconsistent_metadata(overrides, message):
    with pytest.raises(DiscoveryFailed, match=message):
        discover_client(**overrides)
