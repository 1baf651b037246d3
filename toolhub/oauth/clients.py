"""Client metadata, from a registration request (RFC 7591) or from a client ID metadata document."""

import asyncio
from typing import Annotated, Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from django.urls import reverse
from oauth2_provider.cimd import CIMDError
from oauth2_provider.models import Application
from yarl import URL

from toolhub.common.strict_json import is_storable
from toolhub.upstreams.http.requests import UpstreamRequest
from toolhub.upstreams.http.transport import Transport, read_bytes
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

MAX_METADATA_BYTES = 16 * 1024
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_FETCH_TIMEOUT_S = 5
_DOCUMENT_MAX_AGE_S = 300

_RedirectUri = Annotated[str, msgspec.Meta(max_length=1000, pattern=r"^[!-\[\]-~]+\Z")]


class ClientMetadata(msgspec.Struct, kw_only=True):
    redirect_uris: Annotated[list[_RedirectUri], msgspec.Meta(min_length=1, max_length=20)]
    client_name: Annotated[str, msgspec.Meta(max_length=100)] | None = None
    client_id: str | None = None
    grant_types: tuple[str, ...] = ("authorization_code",)

    def __post_init__(self) -> None:
        if "authorization_code" not in self.grant_types:
            raise ValueError("grant_types must include authorization_code.")
        if not is_storable(self.client_name or ""):
            raise ValueError("client_name must not contain NUL.")
        for parts in map(urlsplit, self.redirect_uris):
            # Reading `port` raises ValueError if it is out of range.
            if parts.port == 0 or "@" in parts.netloc:
                raise ValueError("redirect_uris must not contain port 0 or credentials.")
            if parts.scheme == "http" and parts.hostname not in LOOPBACK_HOSTS:
                raise ValueError("redirect_uris may use http only with a loopback host.")


def register_client(metadata: ClientMetadata) -> Application:
    """Store a public client. Raise ValidationError if the provider rejects a redirect URI."""
    client = Application(
        name=metadata.client_name or "",
        redirect_uris=" ".join(metadata.redirect_uris),
        client_type=Application.CLIENT_PUBLIC,
        hash_client_secret=False,
        client_secret="",
        authorization_grant_type=Application.GRANT_AUTHORIZATION_CODE,
        registration_source=Application.RegistrationSource.DCR,
    )
    client.full_clean()
    client.save()
    return client


class DocumentFetcher:
    """The provider's CIMD_METADATA_FETCHER, and its permission class for such fetches."""

    def has_permission(self, request: Any, client_id: str) -> bool:
        """Allow a fetch only for the consent page, so that an anonymous request cannot cause one."""
        return urlsplit(str(request.uri)).path == reverse("oauth_authorize")

    def fetch(self, client_id: str) -> tuple[dict[str, Any], int]:
        try:
            url = URL(client_id)
            if url.path == "/" or url.user or url.fragment or str(url) != client_id:
                raise ValueError("client_id must be a normalized URL with a path, and no credentials or fragment.")
            metadata = msgspec.json.decode(asyncio.run(fetch_document(client_id)), type=ClientMetadata)
        except (NoResponseError, ValueError, msgspec.DecodeError) as error:
            raise CIMDError(str(error)) from None
        # The provider rejects a document that lists a second grant type.
        overrides = {"client_name": metadata.client_name or url.host, "grant_types": ["authorization_code"]}
        return msgspec.structs.asdict(metadata) | overrides, _DOCUMENT_MAX_AGE_S


async def fetch_document(url: str, *, allow_private: bool = False) -> bytes:
    async def read_document(response: aiohttp.ClientResponse) -> UpstreamResponse:
        return UpstreamResponse("ok", await read_bytes(response, MAX_METADATA_BYTES), response.status)

    request, transport = UpstreamRequest("GET", url, {"Accept": "application/json"}, None), Transport()
    try:
        # `write` disables redirects, which the specification forbids for a metadata document.
        response = await transport.send_request(
            request, allow_private=allow_private, write=True, timeout_s=_FETCH_TIMEOUT_S, read=read_document
        )
    finally:
        await transport.close()
    if response.status != 200:
        raise ValueError(f"The metadata document has HTTP status {response.status}.")
    return bytes(response.data)
