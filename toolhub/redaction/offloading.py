"""Keeps the scan of a large value from stalling the other calls on the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any

from toolhub.common.exact_json import encode_json

# With every detector, the slowest text of this size takes about 0.1 s.
_MAX_INLINE_BYTES = 128 * 1024


async def run_scan[T](value: Any, scan: Callable[[], T]) -> T:
    """`scan` reads `value`. It runs in a thread if `value` is large."""
    return await asyncio.to_thread(scan) if len(encode_json(value)) > _MAX_INLINE_BYTES else scan()
