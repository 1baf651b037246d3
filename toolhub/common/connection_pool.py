"""The health check of Django's connection pool."""

from typing import Any

import django.db
import psycopg
from psycopg_pool import ConnectionPool


def check_pooled_connection(connection: psycopg.Connection[Any]) -> None:
    """Discard every idle connection if `connection` is broken, as all are after a server restart.

    The pool would test them one at a time with exponential backoff, and time out before it opened a new one.
    """
    try:
        ConnectionPool.check_connection(connection)
    except psycopg.Error:
        django.db.connection.pool.drain()  # type: ignore[attr-defined]
        raise
