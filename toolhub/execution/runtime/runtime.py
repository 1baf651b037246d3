"""Creates, starts and stops a process's connections and tasks. Each process has one, bound to its event loop."""

from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.health import HealthReporter
from toolhub.execution.runtime.snapshot_cache import POLL_S
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.runtime.telemetry import start_tracing
from toolhub.execution.storage.mcp_sessions import McpSessionStore
from toolhub.upstreams.clients import UpstreamClients
from toolhub.upstreams.mcp.sessions import SessionBackends


class Runtime:
    def __init__(self) -> None:
        self.stores = Stores()
        self.coordination = Coordination(self.stores.history)
        self.tasks = BackgroundTasks()
        self.health = HealthReporter(self.tasks)
        self.clients = UpstreamClients(SessionBackends(McpSessionStore(self.stores.database), self.coordination.relay))

    async def start(self) -> None:
        start_tracing()
        await self.stores.database.open()
        self.tasks.schedule_periodic_task(POLL_S, self.stores.configuration.refresh_snapshot)
        self.tasks.schedule_periodic_task(POLL_S, self.coordination.completions.listen_for_completions)
        self.tasks.schedule_periodic_task(
            POLL_S, lambda: self.coordination.relay.serve_calls(self.clients.mcp.stdio, self.tasks.spawn_task)
        )
        self.tasks.schedule_periodic_task(1, self._close_unused_sessions)
        self.tasks.schedule_periodic_task(1, self.health.report_health)

    def begin_shutdown(self) -> None:
        """Return `pending` to waiting callers immediately, and stop claiming calls."""
        self.tasks.is_stopping = True
        self.coordination.completions.wake_all_waiters()

    async def stop(self) -> None:
        self.begin_shutdown()
        if self.clients.mcp.stdio.has_processes:
            await self.coordination.relay.stop_serving()
        await self.tasks.drain_tasks()
        await self.clients.close()
        await self.stores.credentials.close()
        await self.coordination.valkey.aclose()
        await self.stores.database.close()

    async def _close_unused_sessions(self) -> None:
        sources = (await self.stores.configuration.get_snapshot()).sources
        programs = {
            name: source.endpoint.program for name, source in sources.items() if source.spec.source_kind.has_sessions
        }
        await self.clients.mcp.close_unused_sessions(programs)
