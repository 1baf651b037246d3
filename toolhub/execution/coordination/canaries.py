"""Selects the tool version for a caller during a canary rollout."""

import hashlib
from collections.abc import Iterable

import redis.asyncio

from toolhub.execution.coordination.valkey import translate_valkey_errors
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import Canary, Snapshot
from toolhub.execution.storage.history import ConversationHistory

_ASSIGNMENT_TTL_S = 24 * 3600


class CanaryRouter:
    def __init__(self, valkey: redis.asyncio.Redis, history: ConversationHistory) -> None:
        self._valkey, self._history = valkey, history

    async def apply_canaries(self, caller: Caller, snapshot: Snapshot, names: Iterable[str] | None = None) -> Snapshot:
        """Return `snapshot` with the canaries assigned to `caller`. `names` limits which canaries are considered."""
        running = snapshot.canaries
        assigned_names = [
            name for name in names or running if name in running and await self._is_assigned(caller, running[name])
        ]
        return snapshot.get_canary_variant(tuple(assigned_names))

    async def _is_assigned(self, caller: Caller, canary: Canary) -> bool:
        scope = hashlib.sha256(repr((canary.id, caller.agent.id, caller.subject_key, caller.conversation)).encode())
        is_assigned = int.from_bytes(scope.digest()[:4]) % 100 < canary.percent
        if not caller.conversation:
            return is_assigned
        # A conversation keeps its first assignment, even if the canary starts later or its percentage increases.
        with translate_valkey_errors():
            key = f"toolhub:canary:{scope.hexdigest()[:32]}"
            stored_assignment: object = await self._valkey.get(key)
            if stored_assignment is None:
                is_assigned = is_assigned and not await self._history.has_call_before(caller, canary.since)
                stored_assignment = await self._valkey.set(
                    key, int(is_assigned), nx=True, get=True, ex=_ASSIGNMENT_TTL_S
                )
        return is_assigned if stored_assignment is None else stored_assignment == b"1"
