"""Stores alerts and the health status of sources in the background, with throttling."""

import time
from typing import TYPE_CHECKING

from audit.alerts import raise_alert
from audit.models import Alert
from registry.health import record_source_health
from toolhub.execution.storage.database import run_orm_in_thread

if TYPE_CHECKING:
    pass
from toolhub.execution.runtime.background_tasks import BackgroundTasks

_ALERT_INTERVAL_S = 2.0
_HEALTH_INTERVAL_S = 5.0


class HealthReporter:
    def __init__(self, tasks: BackgroundTasks) -> None:
        self._tasks = tasks
        self._last_alerts: dict[tuple[str, str], tuple[int | None, float]] = {}
        self._pending_health: dict[str, str] = {}
        self._reported_health: dict[str, tuple[str | None, float]] = {}

    def raise_alert(self, kind: Alert.Kind, target_kind: str, target: str, call_id: str, generation: int) -> None:
        """Raise an alert, throttled per target. A new `generation` bypasses the throttle, to show that a fix failed."""
        last_generation, timestamp = self._last_alerts.get((kind, target), (None, 0.0))
        if generation != last_generation or time.monotonic() - timestamp > _ALERT_INTERVAL_S:
            self._last_alerts[kind, target] = generation, time.monotonic()
            self._tasks.spawn_task(
                run_orm_in_thread(raise_alert, kind=kind, target_kind=target_kind, target=target, call_id=call_id)
            )

    def record_health(self, source: str, error: str = "") -> None:
        self._pending_health[source] = error

    async def report_health(self) -> None:
        """Store a changed health status within a second, and an unchanged one at most every _HEALTH_INTERVAL_S."""
        for source, error in list(self._pending_health.items()):
            last_error, timestamp = self._reported_health.get(source, (None, 0.0))
            if error != last_error or time.monotonic() - timestamp > _HEALTH_INTERVAL_S:
                error = self._pending_health.pop(source)
                await run_orm_in_thread(record_source_health, source, error)
                self._reported_health[source] = error, time.monotonic()
