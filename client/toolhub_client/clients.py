"""The sync and async clients. Each performs the I/O for the generators in `exchanges`."""

import asyncio
import os
import time
from collections.abc import Mapping
from typing import Any, Self, TypedDict, Unpack

import httpx

from toolhub_client import exchanges
from toolhub_client.exact_json import encode_json
from toolhub_client.exchanges import Exchange, Request
from toolhub_client.replies import Format, Reply, ToolhubError, Turn

# The writes of a turn run sequentially, and each may block.
_TIMEOUT = httpx.Timeout(600, connect=10)


class Identity(TypedDict, total=False):
    """The subject that the agent acts for. Take these values from your application, never from the model."""

    subject: str
    # The end user's JWT. It replaces `subject` and `attributes` for an agent that has an identity provider.
    subject_token: str
    attributes: Mapping[str, Any]
    conversation: str
    roles: list[str]


def connection_settings(url: str | None, key: str | None, identity: Identity) -> dict[str, Any]:
    if not (key := key or os.environ.get("TOOLHUB_KEY")):
        raise ToolhubError("Give an agent's key, or set TOOLHUB_KEY.")
    headers = {
        "Authorization": f"Bearer {key.strip()}",
        "Toolhub-Subject": identity.get("subject"),
        "Toolhub-Subject-Attributes": encode_json(dict(identity["attributes"])) if "attributes" in identity else None,
        "Toolhub-Subject-Token": identity["subject_token"].strip() if "subject_token" in identity else None,
        "Toolhub-Conversation": identity.get("conversation"),
        "Toolhub-Roles": ",".join(identity["roles"]) if "roles" in identity else None,
    }
    return {
        "base_url": url or os.environ.get("TOOLHUB_URL") or "http://127.0.0.1:8000",
        "headers": {name: value.encode() for name, value in headers.items() if value is not None},
        "timeout": _TIMEOUT,
    }


class Toolhub:
    def __init__(self, url: str | None = None, key: str | None = None, **identity: Unpack[Identity]) -> None:
        self._http, self._conversation = (
            httpx.Client(**connection_settings(url, key, identity)),
            identity.get("conversation", ""),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def tools(self, format: str = "toolhub", **options: bool) -> list[Any]:
        """The options are `strict`, `compact` and `built_ins`."""
        return self._run_exchange(exchanges.tools(format, options))

    def search(self, query: str, format: str = "toolhub", **options: Any) -> list[Any]:
        """The options are `limit`, `category`, `tags`, `strict` and `compact`."""
        return self._run_exchange(exchanges.search(query, format, options))

    def call(
        self, tool: str, arguments: Any = None, *, request: str | None = None, idempotency_key: str | None = None
    ) -> Reply:
        return self._run_exchange(exchanges.call(tool, arguments, request, idempotency_key))

    def turn(self, format: Format, message: Any, *, request: str | None = None, built_ins: bool = False) -> Turn:
        return self._run_exchange(exchanges.turn(format, message, request, built_ins))

    def wait(self, reply: Reply, timeout_s: float | None = None) -> Reply:
        """Wait for an approval or a slow write. Return a pending reply if `get_attempt_timeout_s` elapses first."""
        return self._run_exchange(exchanges.wait(reply, timeout_s))

    def cancel(self, reply: Reply) -> Reply:
        return self._run_exchange(exchanges.follow_up(reply, "cancel"))

    def repeat(self, reply: Reply) -> Reply:
        return self._run_exchange(exchanges.follow_up(reply, "repeat"))

    def conversation(self) -> dict[str, Any]:
        return self._run_exchange(exchanges.conversation(self._conversation))

    def list_connections(self) -> list[dict[str, Any]]:
        return self._run_exchange(exchanges.list_connections())

    def store_connection(
        self, source: str, access_token: str, *, refresh_token: str | None = None, expires_in: float | None = None
    ) -> dict[str, Any]:
        return self._run_exchange(exchanges.store_connection(source, access_token, refresh_token, expires_in))

    def complete_connection(self, code: str) -> dict[str, Any]:
        return self._run_exchange(exchanges.complete_connection(code))

    def remove_connection(self, source: str) -> None:
        return self._run_exchange(exchanges.remove_connection(source))

    def _run_exchange[T](self, exchange: Exchange[T]) -> T:
        outcome: exchanges.Outcome = None
        try:
            while True:
                step, outcome = exchange.send(outcome), None
                try:
                    if isinstance(step, Request):
                        outcome = self._http.request(**step._asdict())
                    else:
                        time.sleep(step)
                except httpx.TransportError as error:
                    outcome = error
        except StopIteration as stop_iteration:
            result: T = stop_iteration.value
            return result


class AsyncToolhub:
    def __init__(self, url: str | None = None, key: str | None = None, **identity: Unpack[Identity]) -> None:
        self._http, self._conversation = (
            httpx.AsyncClient(**connection_settings(url, key, identity)),
            identity.get("conversation", ""),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def tools(self, format: str = "toolhub", **options: bool) -> list[Any]:
        return await self._run_exchange(exchanges.tools(format, options))

    async def search(self, query: str, format: str = "toolhub", **options: Any) -> list[Any]:
        return await self._run_exchange(exchanges.search(query, format, options))

    async def call(
        self, tool: str, arguments: Any = None, *, request: str | None = None, idempotency_key: str | None = None
    ) -> Reply:
        return await self._run_exchange(exchanges.call(tool, arguments, request, idempotency_key))

    async def turn(self, format: Format, message: Any, *, request: str | None = None, built_ins: bool = False) -> Turn:
        return await self._run_exchange(exchanges.turn(format, message, request, built_ins))

    async def wait(self, reply: Reply, timeout_s: float | None = None) -> Reply:
        return await self._run_exchange(exchanges.wait(reply, timeout_s))

    async def cancel(self, reply: Reply) -> Reply:
        return await self._run_exchange(exchanges.follow_up(reply, "cancel"))

    async def repeat(self, reply: Reply) -> Reply:
        return await self._run_exchange(exchanges.follow_up(reply, "repeat"))

    async def conversation(self) -> dict[str, Any]:
        return await self._run_exchange(exchanges.conversation(self._conversation))

    async def list_connections(self) -> list[dict[str, Any]]:
        return await self._run_exchange(exchanges.list_connections())

    async def store_connection(
        self, source: str, access_token: str, *, refresh_token: str | None = None, expires_in: float | None = None
    ) -> dict[str, Any]:
        return await self._run_exchange(exchanges.store_connection(source, access_token, refresh_token, expires_in))

    async def complete_connection(self, code: str) -> dict[str, Any]:
        return await self._run_exchange(exchanges.complete_connection(code))

    async def remove_connection(self, source: str) -> None:
        return await self._run_exchange(exchanges.remove_connection(source))

    async def _run_exchange[T](self, exchange: Exchange[T]) -> T:
        outcome: exchanges.Outcome = None
        try:
            while True:
                step, outcome = exchange.send(outcome), None
                try:
                    if isinstance(step, Request):
                        outcome = await self._http.request(**step._asdict())
                    else:
                        await asyncio.sleep(step)
                except httpx.TransportError as error:
                    outcome = error
        except StopIteration as stop_iteration:
            result: T = stop_iteration.value
            return result
