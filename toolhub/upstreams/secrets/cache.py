"""The process's cache of referenced secrets. Reads run in threads, so any thread or event loop can use it."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from django.utils.translation import gettext as _

from toolhub.upstreams.secrets.readers import SecretUnavailable, read_secret

_TTL_S = {"file": 2.0, "vault": 10.0}


class _Entry(NamedTuple):
    future: Future[str]
    expires_at: float


class SecretCache:
    def __init__(self, read: Callable[[str], str] = read_secret, clock: Callable[[], float] = time.monotonic) -> None:
        self._read, self._clock = read, clock
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        # One pool for each scheme, so that a slow Vault does not delay files.
        self._executors = {scheme: ThreadPoolExecutor(16, f"secrets-{scheme}") for scheme in _TTL_S}

    def start_reads(self, references: Collection[str]) -> dict[str, Future[str]]:
        """Return a future for each reference. Concurrent callers share one read, and a failure is not cached."""
        with self._lock:
            return {reference: self._get_future(reference) for reference in references}

    def load_values_blocking(self, references: Collection[str]) -> dict[str, str]:
        return {reference: future.result() for reference, future in self.start_reads(references).items()}

    async def load_values(self, references: Collection[str], timeout_s: float) -> dict[str, str]:
        futures = self.start_reads(references)
        if pending := [asyncio.wrap_future(future) for future in futures.values() if not future.done()]:
            # `wait` cancels nothing, because other callers share the reads. `gather` marks exceptions as retrieved.
            await asyncio.wait([asyncio.gather(*pending, return_exceptions=True)], timeout=timeout_s)
        for reference, future in futures.items():
            if not future.done():
                raise SecretUnavailable(_("The read timed out."), reference=reference, transient=True)
        return {reference: future.result() for reference, future in futures.items()}

    def invalidate_values(self, values: Mapping[str, str]) -> None:
        """Drop the entries that still have these rejected `values`."""
        with self._lock:
            for reference, value in values.items():
                entry = self._entries.get(reference)
                if entry and entry.future.done() and not entry.future.exception() and entry.future.result() == value:
                    del self._entries[reference]

    def _get_future(self, reference: str) -> Future[str]:
        entry, now = self._entries.get(reference), self._clock()
        if entry is None or (entry.future.done() and (now >= entry.expires_at or entry.future.exception())):
            scheme = reference.partition(":")[0]
            future = self._executors[scheme].submit(self._read, reference)
            entry = self._entries[reference] = _Entry(future, now + _TTL_S[scheme])
        return entry.future


SECRET_CACHE = SecretCache()
