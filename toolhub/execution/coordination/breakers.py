"""Reads and resets a tool's circuit breaker."""

import time
from typing import Literal, NamedTuple, cast

from audit.changes import record_change
from toolhub.common.actors import Actor
from toolhub.execution.coordination.valkey import get_blocking_client, translate_valkey_errors


class BreakerState(NamedTuple):
    state: Literal["closed", "open", "half_open"]
    failures: int
    probe_in_s: int


def get_breaker_state(tool: str) -> BreakerState:
    with translate_valkey_errors():
        stored = cast(dict[str, str], get_blocking_client().hgetall(_build_key(tool)))
    failures = int(stored.get("failures", 0))
    if "open_until" not in stored:
        return BreakerState("closed", failures, 0)
    remaining_s = float(stored["open_until"]) / 1000 - time.time()
    return (
        BreakerState("open", failures, round(remaining_s))
        if remaining_s > 0
        else BreakerState("half_open", failures, 0)
    )


def reset_breaker(*, actor: Actor, tool: str) -> None:
    before = get_breaker_state(tool)._asdict()
    record_change(actor=actor, action="breaker reset", kind="tool", name=tool, before=before)
    with translate_valkey_errors():
        get_blocking_client().delete(_build_key(tool))


def _build_key(tool: str) -> str:
    return f"toolhub:breaker:{tool}"
