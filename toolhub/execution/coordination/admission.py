"""Admission control for upstream requests, shared by all processes. The logic is in `admission.lua`."""

import asyncio
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import redis.asyncio

from registry.compiled import CompiledSource
from registry.specs import Breaker
from toolhub.common.batching import Batcher
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.errors import Unavailable
from toolhub.common.ids import generate_id
from toolhub.execution.coordination.valkey import translate_valkey_errors
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.timeouts import get_deadline_s
from toolhub.execution.pipeline.steps.mcp_sessions import get_session_owner

# The upstream's health according to one attempt. `answered` is a business error, and `untried` gives no information.
# `denied` is a failure that may be specific to this caller: it allows a fallback, and the breaker does not count it.
UpstreamHealth = Literal["up", "down", "denied", "answered", "untried"]
_DEFAULT_BREAKER = Breaker()
_SCRIPT = Path(__file__).with_suffix(".lua").read_text()


class AdmissionResult(NamedTuple):
    id: str
    repeat_key: str
    cache_key: str
    status: Literal["go", "probe", "cached", "following", "looping", "open", "saturated"]
    ms: float = 0
    value: str = ""

    @property
    def holds_slot(self) -> bool:
        return self.status in ("go", "probe")


class AdmissionController:
    def __init__(self, valkey: redis.asyncio.Redis) -> None:
        self._script = valkey.register_script(_SCRIPT)
        self._operations = Batcher(self._run_operations, get_size=lambda operation: len(operation.get("outcome", "")))
        self._release_events: dict[str, asyncio.Event] = {}

    async def check_rate_limits(self, call_id: str, windows: list[tuple[str, int]]) -> tuple[int, float] | None:
        """Count the call in each rate window.

        If one is full, return its index and the seconds until it has capacity.
        """
        number, wait_ms = await self._operations.submit_item({"op": "count", "id": call_id, "windows": windows})
        return (number - 1, wait_ms / 1000) if number else None

    async def count_repeat(self, identity: str) -> int:
        return int(await self._operations.submit_item({"op": "count_repeat", "repeats": identity}))

    async def acquire_slot(self, call: CallContext) -> AdmissionResult:
        """Request a concurrency slot for `call`. If `holds_slot` is true, the caller must call `release_slot`."""
        spec, metadata = call.tool.spec, call.metadata
        # A cached result or a run of failures ends with the connection that produced it.
        request = [*call.request_identity, call.connection_id] if call.token_provider else call.request_identity
        repeat_key = compute_keyed_digest(
            "repeats", encode_canonical_json([metadata.conversation, metadata.door, request])
        )
        operation = {
            "op": "acquire",
            "id": generate_id(),
            "tool": spec.name,
            "source": spec.source,
            "slots": call.source.spec.max_concurrency,
            "lease_ms": int(get_deadline_s(call.tool, call.source) * 1000) + 1000,
            "repeats": repeat_key,
            "max_repeats": call.caller.agent.spec.max_repeated_failures,
        }
        cache_key = ""
        if spec.cache_ttl_s or (spec.fallback and spec.fallback.stale_s):
            # The result of an MCP tool may depend on its session's state.
            identity: list[Any] = [request, get_session_owner(call)]
            if (rules := call.redaction).identity:
                identity += [rules.identity, rules.issues_tokens and call.token_scope]
            cache_key = compute_keyed_digest("cache", encode_canonical_json(identity))
        if spec.cache_ttl_s and not call.bypasses_cache:
            operation |= {"cache": cache_key, "max_age_ms": spec.cache_ttl_s * 1000}
        return AdmissionResult(
            str(operation["id"]), repeat_key, cache_key, *await self._operations.submit_item(operation)
        )

    async def release_slot(
        self, call: CallContext, admission: AdmissionResult, health: UpstreamHealth, outcome: str = ""
    ) -> bool:
        """Release the slot, and return True if this opened the breaker.

        `outcome` is passed to identical waiting calls and to the cache.
        """
        spec = call.tool.spec
        operation: dict[str, Any] = {
            "op": "release",
            "id": admission.id,
            "tool": spec.name,
            "source": spec.source,
            "health": health,
            "repeats": admission.repeat_key,
        }
        if health == "down":
            breaker = spec.breaker or _DEFAULT_BREAKER
            operation |= {"threshold": breaker.failures, "cooldown_ms": int(breaker.cooldown_s * 1000)}
        if admission.cache_key:
            operation["cache"] = admission.cache_key
        if outcome:
            operation["outcome"] = outcome
        if outcome and health == "up":
            operation["keep_ms"] = max(spec.cache_ttl_s or 0, (spec.fallback and spec.fallback.stale_s) or 0) * 1000
        release_event = self._release_events.pop(spec.source, None)
        if health == "up" and admission.status == "go" and not (admission.cache_key or release_event):
            # The common case. Nothing depends on the result, so do not wait for the round trip.
            self._operations.submit_deferred(operation)
            return False
        released = self._operations.submit_item(operation)
        if release_event:
            release_event.set()
        try:
            return bool(await released)
        except Unavailable:
            return False  # The slot's lease will expire.

    async def get_leader_outcome(self, admission: AdmissionResult) -> str | bool:
        """Return the outcome of the identical leading call, True while it is in flight, or False if it stored none."""
        result: str | bool = await self._operations.submit_item(
            {"op": "follow", "cache": admission.cache_key, "leader": admission.value}
        )
        return result

    async def get_cache_entry(self, admission: AdmissionResult, max_age_s: int) -> tuple[float, str] | None:
        """Return the entry's age in seconds and its value, or None on a cache miss."""
        hit = await self._operations.submit_item(
            {"op": "cached", "cache": admission.cache_key, "max_age_ms": max_age_s * 1000}
        )
        return (hit[1] / 1000, hit[2]) if hit else None

    async def count_free_slots(self, source: CompiledSource) -> int:
        operation = {"op": "free_slots", "source": source.spec.name, "slots": source.spec.max_concurrency}
        return int(await self._operations.submit_item(operation))

    async def wait_for_slot(self, source: str) -> None:
        """Wait until this process releases a slot, or for 50 ms, because another process may have released one."""
        try:
            async with asyncio.timeout(0.05):
                await self._release_events.setdefault(source, asyncio.Event()).wait()
        except TimeoutError:
            return

    async def _run_operations(self, operations: list[dict[str, Any]]) -> list[Any]:
        with translate_valkey_errors():
            results: list[Any] = msgspec.json.decode(await self._script(args=[msgspec.json.encode(operations)]))
        return results
