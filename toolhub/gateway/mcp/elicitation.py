"""Presents a connect link as a URL elicitation, for clients that declare support for one."""

import asyncio
import time
from typing import Any

from django.utils.translation import gettext as _
from mcp import types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from audit.records import Error
from toolhub.credentials.store import CredentialStore

_REQUEST_KEY = "connect"
_WAIT_TIMEOUT_S = 45
_POLL_INTERVAL_S = 0.25


def build_elicitation(
    context: ServerRequestContext[Any, Any], params: types.CallToolRequestParams, error: Error | None
) -> types.InputRequiredResult | None:
    """Return None for an ordinary result. A retry is not elicited again, so that the model learns of a refusal."""
    if not (error and error.connect_url) or params.input_responses:
        return None
    capabilities = context.session.client_capabilities
    supports_urls = capabilities and capabilities.elicitation and capabilities.elicitation.url is not None
    if not supports_urls or context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        return None
    message = _("The tool {tool} needs your own account. Open this link to connect it.").format(tool=params.name)
    request = types.ElicitRequest(params=types.ElicitRequestURLParams(message=message, url=error.connect_url))
    link_id = error.connect_url.rstrip("/").rpartition("/")[2]
    return types.InputRequiredResult(input_requests={_REQUEST_KEY: request}, request_state=link_id)


async def wait_for_connection(store: CredentialStore, params: types.CallToolRequestParams) -> None:
    """`accept` means only that the user opened the link. `request_state` grants nothing, so it is not signed."""
    response, link_id = (params.input_responses or {}).get(_REQUEST_KEY), params.request_state or ""
    if isinstance(response, types.ElicitResult) and response.action == "accept" and link_id.isalnum():
        deadline = time.monotonic() + _WAIT_TIMEOUT_S
        while time.monotonic() < deadline and await store.is_link_open(link_id):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_INTERVAL_S)
