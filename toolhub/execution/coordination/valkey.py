"""Connections to Valkey, which stores only non-durable data."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import redis
import redis.asyncio
from django.conf import settings
from django.utils.translation import gettext as _

from toolhub.common.errors import Unavailable

# No retries: a script that is run twice would count a call twice.
_OPTIONS: dict[str, Any] = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": None, "protocol": 2}


def create_async_client() -> redis.asyncio.Redis:
    return redis.asyncio.Redis.from_url(settings.TOOLHUB_REDIS_URL, **_OPTIONS)


@cache
def get_blocking_client() -> redis.Redis:
    return redis.Redis.from_url(settings.TOOLHUB_REDIS_URL, decode_responses=True, **_OPTIONS)


def build_broker_error() -> Unavailable:
    return Unavailable(_("Toolhub cannot reach its broker. Try again shortly."))


@contextmanager
def translate_valkey_errors() -> Iterator[None]:
    try:
        yield
    except redis.ConnectionError, redis.TimeoutError, redis.OutOfMemoryError, redis.ReadOnlyError, OSError:
        raise build_broker_error() from None
