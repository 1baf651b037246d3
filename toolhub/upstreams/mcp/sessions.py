"""Finds a conversation's session, whichever process opened it, and replaces it when the server has lost it."""

import asyncio
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from django.utils.translation import gettext as _

from toolhub.upstreams.mcp.binding import SessionOptions
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

if TYPE_CHECKING:
    # It imports the MCP SDK, which would add a second to every command.
    from toolhub.upstreams.mcp.operations import Exchange

_MAX_REPLACEMENTS = 3


class SessionLost(Exception):
    """The session does not exist any more. Raised only when sending the request again cannot repeat an effect."""


class StoredSession(NamedTuple):
    # Changes whenever the session is replaced.
    revision: str
    # What the backend needs to continue the session. None after it has expired.
    handle: Any
    # An earlier session was lost, and the loss has not been reported to the model.
    has_unreported_loss: bool


class SessionStore(Protocol):
    async def load_session(self, options: SessionOptions, keep_s: float) -> StoredSession | None:
        """Also postpones the session's expiry, to between `keep_s` and 1.1 times `keep_s` from now."""

    async def replace_session(
        self, options: SessionOptions, previous: StoredSession | None, handle: Any, keep_s: float
    ) -> StoredSession | None:
        """Returns None if another process has replaced `previous` first."""

    async def acknowledge_loss(self, options: SessionOptions, session: StoredSession) -> None: ...

    async def expire_session(self, options: SessionOptions, session: StoredSession) -> bool:
        """Returns False if the session has been used or replaced since its expiry was last postponed."""


class Relay(Protocol):
    # Identifies this process.
    address: str

    async def forward_call(self, address: str, process_id: str, exchange: Exchange) -> UpstreamResponse:
        """Run the call in the worker at `address`. Raise NoResponseError or SessionLost on failure."""


class SessionBackends(NamedTuple):
    store: SessionStore
    relay: Relay


class Backend(Protocol):
    async def open_session(self, exchange: Exchange) -> Any:
        """Returns the new session's handle, or None if the server is stateless."""

    def discard_session(self, handle: Any, exchange: Exchange) -> None: ...

    async def send_in_session(self, session: StoredSession, exchange: Exchange, *, is_new: bool) -> UpstreamResponse:
        """Raise SessionLost or NoResponseError on failure."""


def get_options(exchange: Exchange) -> SessionOptions:
    assert exchange.request.session is not None
    return exchange.request.session


def get_session_ttl_s(exchange: Exchange) -> float:
    """Includes the timeout, so that a session cannot expire during a call."""
    return get_options(exchange).idle_timeout_s + exchange.timeout_s


class SessionRouter:
    def __init__(self, store: SessionStore) -> None:
        self._store = store
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def route_call(self, backend: Backend, exchange: Exchange) -> UpstreamResponse | None:
        """Returns None, without having sent the call, if the server is stateless."""
        options, lost_revision = get_options(exchange), ""
        for _attempt in range(_MAX_REPLACEMENTS + 1):
            session, is_new = await self._store.load_session(options, get_session_ttl_s(exchange)), False
            if not _is_usable(session, lost_revision):
                # The lock avoids duplicate handshakes within a process. The store resolves races between processes.
                async with self._locks.setdefault((options.server.source, options.owner), asyncio.Lock()):
                    session = await self._store.load_session(options, get_session_ttl_s(exchange))
                    if is_new := not _is_usable(session, lost_revision):
                        handle = await backend.open_session(exchange)
                        if handle is None:
                            if lost_revision and options.report_loss:
                                options.report_loss()
                            return None
                        session = await self._store.replace_session(
                            options, session, handle, get_session_ttl_s(exchange)
                        )
                        if session is None:
                            backend.discard_session(handle, exchange)
                            continue
            assert session is not None
            if session.has_unreported_loss and options.report_loss:
                options.report_loss()
                await self._store.acknowledge_loss(options, session)
            try:
                return await backend.send_in_session(session, exchange, is_new=is_new)
            except SessionLost:
                lost_revision, exchange.sent = session.revision, False
        raise NoResponseError(_("The service no longer knows Toolhub's session."), sent=False)


def _is_usable(session: StoredSession | None, lost_revision: str) -> bool:
    return session is not None and session.handle is not None and session.revision != lost_revision
