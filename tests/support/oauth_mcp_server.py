"""An MCP server with the official SDK's authorization server, which approves every request. Usage: SCRIPT PORT"""

import secrets
import sys
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from mcp.types import ToolAnnotations


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.account_count = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.account_count += 1
        self.codes[code] = AuthorizationCode(
            code=code,
            expires_at=time.time() + 60,
            client_id=client.client_id,
            subject=f"account-{self.account_count}",
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh_tokens.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=None):
        access_token, refresh_token = secrets.token_hex(), secrets.token_hex()
        fields = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access_tokens[access_token] = AccessToken(token=access_token, **fields)
        self.refresh_tokens[refresh_token] = RefreshToken(token=refresh_token, **fields)
        return OAuthToken(access_token=access_token, refresh_token=refresh_token, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


def build_application(url):
    provider = Provider()
    settings = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
    )
    server = MCPServer("accounts", auth_server_provider=provider, auth=settings, log_level="ERROR")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def get_account() -> str:
        """Return the caller's account and the number of registered clients, and revoke every access token."""
        account = get_access_token().subject
        provider.access_tokens.clear()
        return f"{account}, {len(provider.clients)} client"

    return server.streamable_http_app()


if __name__ == "__main__":
    uvicorn.run(build_application(f"http://127.0.0.1:{sys.argv[1]}"), port=int(sys.argv[1]), log_level="critical")
