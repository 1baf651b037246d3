"""Caches the configuration snapshot in this process, at most one second behind the database."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import django.db
from django.utils.translation import gettext as _

from approvals.specs import PolicySpec
from registry.compiled import CompiledSource, CompiledTool
from toolhub.access.specs import AgentSpec, IdentityProviderSpec, RoleSpec, UserSpec
from toolhub.common.batching import Batcher
from toolhub.common.errors import NotFound
from toolhub.common.exact_json import decode_json
from toolhub.discovery.specs import LiveRanking, RankingSpec
from toolhub.execution.domain.snapshot import RANKING, AgentEntry, Canary, KeyEntry, Snapshot, UserEntry
from toolhub.execution.storage.database import Connection, Database
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.redaction.specs import RedactionPolicySpec

POLL_S = 0.2
MAX_AGE_S = 0.8


# Each query returns every name, but a definition only for rows that changed since the last load.
_CHANGED = "CASE WHEN {0}.revision > %(since)s THEN {1} END"
_DEFINITIONS = f"SELECT name, {_CHANGED.format('t', 'definition')}, id FROM {{}} t ORDER BY name"
_SOURCES = f"SELECT name, {_CHANGED.format('t', 'definition')}, encrypted_secrets, revision FROM registry_source t"
_TOOLS = f"""
    SELECT name, {_CHANGED.format("t", "v.definition")}, v.id, v.number, {_CHANGED.format("t", "runnable_versions")}
    FROM registry_tool t JOIN registry_toolversion v ON v.id = t.live_id ORDER BY name COLLATE "C"
"""
_KEYS = f"""
    SELECT digest, {_CHANGED.format("t", "id")}, agent_id, subject, may_confirm, expires_at, revoked_at IS NOT NULL
    FROM access_key t WHERE agent_id IS NOT NULL
"""


# A canary ends implicitly when another version is published.
_CANARIES = """
    SELECT r.tool, r.id, percent, canary_since, v.id, v.number, v.definition FROM quality_rollout r
    JOIN registry_tool t ON t.name = r.tool JOIN registry_toolversion live ON live.id = t.live_id
    JOIN registry_toolversion v ON (v.tool_id, v.number) = (t.id, r.candidate)
    WHERE state = 'running' AND percent > 0 AND live.number = r.base
    UNION ALL
    SELECT r.tool, r.id, percent, canary_since, v.id, v.number, v.definition FROM quality_rollout r
    JOIN discovery_rankingversion v ON v.number = r.candidate JOIN discovery_ranking k ON k.id = v.ranking_id
    LEFT JOIN discovery_rankingversion live ON live.id = k.live_id
    WHERE state = 'running' AND percent > 0 AND r.tool = '' AND coalesce(live.number, 0) = r.base
    ORDER BY 1
"""
_GENERATION = "SELECT generation FROM audit_instance"
_TABLES = {
    "sources": _SOURCES,
    "tools": _TOOLS,
    "roles": _DEFINITIONS.format("access_role"),
    "approval_policies": _DEFINITIONS.format("approvals_policy"),
    "policies": _DEFINITIONS.format("policy_businesspolicy"),
    "redaction_policies": _DEFINITIONS.format("redaction_redactionpolicy"),
    "identity_providers": _DEFINITIONS.format("access_identityprovider"),
    "agents": _DEFINITIONS.format("access_agent"),
    "keys": _KEYS,
    "users": _DEFINITIONS.format("access_user"),
    "revoked_consents": "SELECT id::text FROM oauth_consent WHERE is_revoked",
    "restored_at": """
        SELECT coalesce(floor(extract(epoch FROM max(at))), 0)::bigint FROM audit_change
        WHERE kind = 'trail' AND name = '' AND action = 'restored'
    """,
    "ranking": "SELECT number, v.definition FROM discovery_ranking JOIN discovery_rankingversion v ON v.id = live_id",
    "canaries": _CANARIES,
    "switches": "SELECT scope, name FROM execution_killswitch",
}

Rows = list[tuple[Any, ...]]


class SnapshotCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshot = Snapshot()
        self._checked_at = float("-inf")
        self._polls = Batcher(self._poll_generation)

    async def get_snapshot(self) -> Snapshot:
        if time.monotonic() - self._checked_at > MAX_AGE_S:
            return await self.refresh_snapshot()
        return self._snapshot

    async def refresh_snapshot(self) -> Snapshot:
        """Return a snapshot that includes every change committed before this call."""
        return await self._polls.submit_item(None)

    async def fetch_tool_version(self, version_id: int | None) -> CompiledTool:
        sql = "SELECT id, number, definition FROM registry_toolversion WHERE id = %s"
        for pk, number, definition in await self._database.fetch_rows(sql, [version_id]):
            return CompiledTool(pk, number, decode_json(definition), [])
        raise NotFound(_("There is no such {kind}.").format(kind=_("version")))

    async def _poll_generation(self, requests: list[None]) -> list[Snapshot]:
        started_at = time.monotonic()
        [(generation,)] = await self._database.fetch_rows(_GENERATION)
        if generation != self._snapshot.generation:
            self._snapshot = await self._database.run_transaction(self._load_snapshot, timeout_s=30)
        self._checked_at = started_at
        return [self._snapshot] * len(requests)

    async def _load_snapshot(self, connection: Connection) -> Snapshot:
        async def fetch_rows(sql: str, since: int = 0) -> list[tuple[Any, ...]]:
            return await (await connection.execute(sql, {"since": since})).fetchall()

        await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        [(generation,)] = await fetch_rows(_GENERATION)
        # The generation decreases only when a backup is restored.
        previous = self._snapshot if generation > self._snapshot.generation else Snapshot()

        return _build_snapshot(
            previous, generation, {name: await fetch_rows(sql, previous.generation) for name, sql in _TABLES.items()}
        )


def load_snapshot_in_transaction() -> Snapshot:
    """Load the configuration through Django's connection, including its uncommitted changes."""
    with django.db.connection.cursor() as cursor:

        def fetch_rows(sql: str) -> Rows:
            cursor.execute(sql, {"since": -1})
            return list(cursor.fetchall())

        return _build_snapshot(
            Snapshot(), fetch_rows(_GENERATION)[0][0], {name: fetch_rows(sql) for name, sql in _TABLES.items()}
        )


def _build_snapshot(previous: Snapshot, generation: int, tables: dict[str, Rows]) -> Snapshot:
    def load_table[T](table: str, build: Callable[..., T]) -> dict[str, T]:
        cached_entries = getattr(previous, table)
        return {
            name: cached_entries[name] if definition is None else build(definition, *rest)
            for name, definition, *rest in tables[table]
        }

    return Snapshot(
        generation=generation,
        sources=load_table("sources", lambda text, *rest: CompiledSource(decode_json(text), *rest)),
        tools=load_table(
            "tools", lambda text, pk, number, runnable: CompiledTool(pk, number, decode_json(text), runnable)
        ),
        roles=load_table("roles", lambda text, pk: RoleSpec.load(decode_json(text))),
        approval_policies=load_table("approval_policies", lambda text, pk: PolicySpec.load(decode_json(text))),
        policies=load_table("policies", lambda text, pk: BusinessPolicySpec.load(decode_json(text))),
        redaction_policies=load_table(
            "redaction_policies", lambda text, pk: RedactionPolicySpec.load(decode_json(text))
        ),
        identity_providers=load_table(
            "identity_providers", lambda text, pk: IdentityProviderSpec.load(decode_json(text))
        ),
        agents=load_table("agents", lambda text, pk: AgentEntry(pk, AgentSpec.load(decode_json(text)))),
        keys=load_table("keys", KeyEntry),
        users=load_table("users", lambda text, pk: UserEntry(pk, UserSpec.load(decode_json(text)))),
        revoked_consents=frozenset(pk for (pk,) in tables["revoked_consents"]),
        restored_at=tables["restored_at"][0][0],
        ranking=next(
            (LiveRanking(number, RankingSpec.load(decode_json(text))) for number, text in tables["ranking"]),
            LiveRanking(),
        ),
        switches=frozenset(tables["switches"]),
        canaries={name: _build_canary(name, *rest) for name, *rest in tables["canaries"]},
    )


def _build_canary(
    name: str, pk: int, percent: int, since: datetime, version_id: int, number: int, definition: str
) -> Canary:
    if name == RANKING:
        return Canary(pk, percent, since, LiveRanking(number, RankingSpec.load(decode_json(definition))))
    return Canary(pk, percent, since, CompiledTool(version_id, number, decode_json(definition), [version_id]))
