"""The PostgreSQL connection pool of the call path. An operation finishes within its timeout or raises Unavailable."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import django.db
import psycopg
from django.conf import settings
from django.utils.translation import gettext as _
from psycopg_pool import AsyncConnectionPool

from toolhub.common.errors import Unavailable

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

TIMEOUT_S = 5.0
# SQLSTATE prefixes: connection failure, insufficient resources, shutdown, I/O failure, and a read-only primary.
_OUTAGE_STATES = ("08", "53", "57", "58", "25006")


class StatementFailed(Exception):
    """Contains only the error class and SQLSTATE, because PostgreSQL's message may quote row data."""


class Database:
    def __init__(self) -> None:
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            settings.TOOLHUB_DATABASE_URL,
            kwargs={"autocommit": True, "connect_timeout": 3, "application_name": settings.TOOLHUB_PROCESS_NAME},
            configure=_configure_connection,
            min_size=1,
            max_size=6,
            timeout=2,
            # Short, so that the pool's backoff never outlasts an outage.
            reconnect_timeout=0.5,
            open=False,
        )

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close(timeout=1)

    async def fetch_rows(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[tuple[Any, ...]]:
        async def run_query(connection: Connection) -> list[tuple[Any, ...]]:
            cursor = await connection.execute(sql, params)
            return await cursor.fetchall() if cursor.rownumber is not None else []

        return await self._run_with_timeout(TIMEOUT_S, run_query, in_transaction=False)

    async def run_transaction[T](
        self, operation: Callable[[Connection], Awaitable[T]], timeout_s: float = TIMEOUT_S
    ) -> T:
        return await self._run_with_timeout(timeout_s, operation, in_transaction=True)

    async def _run_with_timeout[T](
        self, timeout_s: float, operation: Callable[[Connection], Awaitable[T]], *, in_transaction: bool
    ) -> T:
        # Use a separate task, because a cancelled query keeps waiting for an unresponsive server.
        task = asyncio.ensure_future(self._run_with_connection(operation, in_transaction))
        await asyncio.wait([task], timeout=timeout_s)
        if task.done():
            return task.result()
        task.cancel()
        task.add_done_callback(lambda finished_task: finished_task.cancelled() or finished_task.exception())
        raise _build_unavailable_error()

    async def _run_with_connection[T](self, operation: Callable[[Connection], Awaitable[T]], in_transaction: bool) -> T:
        try:
            connection = await self._pool.getconn()
        except psycopg.Error:
            raise _build_unavailable_error() from None
        try:
            async with connection.transaction() if in_transaction else nullcontext():
                return await operation(connection)
        except psycopg.Error as error:
            if connection.broken or (error.sqlstate or "").startswith(_OUTAGE_STATES):
                await self._pool.drain()
                raise _build_unavailable_error() from None
            raise StatementFailed(f"{type(error).__name__} ({error.sqlstate})") from None
        finally:
            await self._pool.putconn(connection)


async def run_orm_in_thread[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run ORM code in a thread. For infrequent operations that are shared with the console, such as cancellation."""

    return await asyncio.to_thread(run_orm, function, *args, **kwargs)


def run_orm[**P, T](function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return function(*args, **kwargs)
    except django.db.OperationalError, django.db.InterfaceError:
        raise _build_unavailable_error() from None
    finally:
        django.db.connection.close()


async def _configure_connection(connection: Connection) -> None:
    # Every statement looks up rows by key. A plan that was cached while a table was empty must also use the index.
    await connection.execute("SET enable_seqscan = off; SET jit = off")


def _build_unavailable_error() -> Unavailable:
    return Unavailable(_("Toolhub cannot reach its database. Try again shortly."))
