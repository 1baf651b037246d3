"""Finds an MCP server's authorization server (RFC 9728, RFC 8414), and registers a client with it (RFC 7591)."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace
from yarl import URL

from toolhub.common.errors import ToolhubError
from toolhub.upstreams.endpoint import Auth, Endpoint
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.http.transport import Transport
from toolhub.upstreams.outcomes import UpstreamResponse

_TIMEOUT_S = 10
_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_AUTHENTICATION_METHODS = ("client_secret_basic", "client_secret_post", "none")


class DiscoveryFailed(ToolhubError):
    http_status = 502


class _ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class _ServerMetadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


class _Registration(msgspec.Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


class McpDiscovery:
    def __init__(self, transport: Transport, endpoint: Endpoint) -> None:
        self._transport, self._endpoint = transport, endpoint

    async def discover_client(self, auth: Auth) -> tuple[Auth, _ServerMetadata]:
        """Return `auth` with the discovered endpoints, scope and resource, and without its secret."""
        url = URL(self._endpoint.url)
        probe = await self._send_request(url, {"jsonrpc": "2.0", "id": 1, "method": "ping"})
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', (probe.headers or {}).get("WWW-Authenticate", "")))
        locations = [_build_well_known_url(base, "oauth-protected-resource") for base in (url, url.origin())]
        if "resource_metadata" in challenge:
            locations.insert(0, self._parse_url(challenge["resource_metadata"]))
        resource = await self._fetch_metadata(locations, _ResourceMetadata)
        if resource and not f"{url}/".startswith(str(self._parse_url(resource.resource)).rstrip("/") + "/"):
            raise DiscoveryFailed(_("The MCP server's metadata describes another resource."))
        # A server of revision 2025-03-26 has no resource metadata, and is its own authorization server.
        issuers = resource.authorization_servers if resource else []
        server = await self._fetch_server_metadata(self._parse_url(issuers[0]) if issuers else url.origin())
        scopes = (resource and resource.scopes_supported) or ()
        has_own_resource = auth.resource not in (None, self._endpoint.url)
        client = replace(
            auth,
            authorization_url=str(self._parse_url(server.authorization_endpoint)),
            token_url=str(self._parse_url(server.token_endpoint)),
            client_secret=None,
            scope=auth.scope or challenge.get("scope") or " ".join(scopes) or None,
            resource=auth.resource if has_own_resource else resource.resource if resource else str(url),
        )
        return client, server

    async def register_client(self, client: Auth, server: _ServerMetadata, redirect_uri: str) -> Auth:
        if not server.registration_endpoint:
            raise DiscoveryFailed(_("The authorization server does not register clients. Set auth.client_id."))
        supported = server.token_endpoint_auth_methods_supported or _AUTHENTICATION_METHODS
        method = next((name for name in _AUTHENTICATION_METHODS if name in supported), "none")
        metadata = {
            "client_name": "Toolhub",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
            "application_type": "web" if redirect_uri.startswith("https:") else "native",
            **({"scope": client.scope} if client.scope else {}),
        }
        response = await self._send_request(self._parse_url(server.registration_endpoint), metadata)
        if (registration := _parse_response(response, _Registration)) is None:
            message = _("The authorization server refused to register Toolhub (status {status}).")
            raise DiscoveryFailed(message.format(status=response.status))
        is_in_body = (registration.token_endpoint_auth_method or method) == "client_secret_post"
        return replace(
            client,
            client_id=registration.client_id,
            client_secret=registration.client_secret,
            client_authentication="body" if is_in_body else "basic",
        )

    async def _fetch_server_metadata(self, issuer: URL) -> _ServerMetadata:
        locations = [
            *(_build_well_known_url(issuer, name) for name in ("oauth-authorization-server", "openid-configuration")),
            issuer.with_path(issuer.path.rstrip("/") + "/.well-known/openid-configuration"),
        ]
        server = await self._fetch_metadata(locations, _ServerMetadata)
        if server is None:
            message = _("The MCP server publishes no OAuth metadata. Set auth.authorization_url and auth.token_url.")
            raise DiscoveryFailed(message)
        if str(self._parse_url(server.issuer)).rstrip("/") != str(issuer).rstrip("/"):
            raise DiscoveryFailed(_("The authorization server's metadata names another issuer."))
        return server

    async def _fetch_metadata[T](self, locations: Iterable[URL], metadata_type: type[T]) -> T | None:
        for location in dict.fromkeys(locations):
            if metadata := _parse_response(await self._send_request(location), metadata_type):
                return metadata
        return None

    async def _send_request(self, url: URL, body: dict[str, Any] | None = None) -> UpstreamResponse:
        request = UpstreamRequest(
            "POST" if body else "GET", str(url), _HEADERS, msgspec.json.encode(body) if body else None
        )
        return await self._transport.send_request(
            request, allow_private=self._endpoint.allow_private_network, write=bool(body), timeout_s=_TIMEOUT_S
        )

    def _parse_url(self, text: str) -> URL:
        """Accept plain HTTP only if the MCP server itself uses it."""
        with suppress(ValueError):
            if (url := URL(text)).host and url.scheme in ("https", URL(self._endpoint.url).scheme):
                return url
        raise DiscoveryFailed(_("The MCP server's OAuth metadata contains a URL that is not a valid HTTPS URL."))


def _build_well_known_url(base: URL, name: str) -> URL:
    return base.with_path(f"/.well-known/{name}{base.path.rstrip('/')}")


def _parse_response[T](response: UpstreamResponse, body_type: type[T]) -> T | None:
    try:
        return msgspec.convert(response.data, body_type) if response.verdict == "ok" else None
    except msgspec.ValidationError:
        return None
