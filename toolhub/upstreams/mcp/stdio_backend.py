"""This worker's stdio server processes: one for each session, limited in number, and stopped when idle."""

import asyncio
import secrets
import time

from django.utils.translation import gettext as _
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolhub.upstreams.endpoint import Program
from toolhub.upstreams.mcp.binding import START_TIMEOUT_S, SessionOptions
from toolhub.upstreams.mcp.messages import build_handshake_error, negotiate_version
from toolhub.upstreams.mcp.operations import Exchange, build_upstream_response, call_tool, list_tools
from toolhub.upstreams.mcp.sessions import Relay, SessionLost, StoredSession, get_options
from toolhub.upstreams.mcp.stdio_channel import StdioChannel
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

_TIMEOUTS_BEFORE_RESTART = 3
_CAPACITY_POLL_S = 0.05


class _ServerProcess:
    def __init__(self, options: SessionOptions) -> None:
        assert options.server.program is not None
        self.source, self.program = options.server.source, options.server.program
        self.idle_timeout_s, self.max_processes = options.idle_timeout_s, options.max_processes
        self.call_count = self.consecutive_timeouts = 0
        self.last_used = time.monotonic()
        # None until the process has capacity to start.
        self.task: asyncio.Task[None] | None = None
        self.channel: StdioChannel | None = None
        self.failure_detail = ""
        self.started = asyncio.Event()
        self.is_retired = self.is_stopping = False


class StdioBackend:
    def __init__(self, relay: Relay | None) -> None:
        self._relay = relay
        self._processes: dict[str, _ServerProcess] = {}
        # Includes retired processes until they have exited.
        self._running: dict[_ServerProcess, asyncio.Task[None]] = {}
        self._handshake_commands: set[tuple[str, ...]] = set()

    @property
    def has_processes(self) -> bool:
        return bool(self._processes)

    async def list_tools(self, exchange: Exchange) -> UpstreamResponse:
        process = _ServerProcess(SessionOptions(exchange.request.server, (), 0, 1, None))
        try:
            return await list_tools(await self._get_channel(process))
        finally:
            self._retire_process(process)

    async def open_session(self, exchange: Exchange) -> list[str]:
        """Only registers the process. Its first call starts it."""
        assert self._relay is not None
        process_id = secrets.token_hex(16)
        self._processes[process_id] = _ServerProcess(get_options(exchange))
        return [self._relay.address, process_id]

    def discard_session(self, handle: list[str], exchange: Exchange) -> None:
        self._processes.pop(handle[1], None)

    async def send_in_session(self, session: StoredSession, exchange: Exchange, *, is_new: bool) -> UpstreamResponse:
        assert self._relay is not None
        address, process_id = session.handle
        if address == self._relay.address:
            return await self.call_process(process_id, exchange)
        return await self._relay.forward_call(address, process_id, exchange)

    async def call_process(self, process_id: str, exchange: Exchange) -> UpstreamResponse:
        process = self._processes.get(process_id)
        if process is None or process.is_retired or (process.channel and not process.channel.is_open):
            raise SessionLost
        process.call_count += 1
        try:
            response = await call_tool(await self._get_channel(process), exchange)
            process.consecutive_timeouts = 0
            return build_upstream_response(response, write=exchange.write)
        except asyncio.CancelledError:
            process.consecutive_timeouts += exchange.sent
            raise
        finally:
            process.call_count -= 1
            process.last_used = time.monotonic()
            if process.is_retired or process.consecutive_timeouts >= _TIMEOUTS_BEFORE_RESTART:
                self._retire_process(process)

    def stop_unused_processes(self, programs: dict[str, Program | None]) -> None:
        """Stops idle processes, and those whose source has no entry or another program in `programs`."""
        for process_id, process in list(self._processes.items()):
            is_idle = not process.call_count and time.monotonic() - process.last_used > process.idle_timeout_s
            is_outdated = programs.get(process.source) != (process.program.unresolved or process.program)
            if is_idle or process.is_retired or is_outdated:
                self._retire_process(process)
                del self._processes[process_id]

    async def close(self) -> None:
        self.stop_unused_processes({})
        if self._running:
            await asyncio.wait(self._running.values(), timeout=15)

    async def _get_channel(self, process: _ServerProcess) -> StdioChannel:
        evicted = None
        while process.task is None:
            siblings = [other for other in self._running if other.source == process.source]
            if len(siblings) < process.max_processes:
                process.task = self._running[process] = asyncio.create_task(self._run_process(process))
                process.task.add_done_callback(lambda _task: self._running.pop(process))
                break
            idle = [other for other in siblings if not other.call_count and not other.is_retired]
            if idle and evicted not in self._running:
                evicted = min(idle, key=lambda other: other.last_used)
                self._retire_process(evicted)
            await asyncio.sleep(_CAPACITY_POLL_S)
        await process.started.wait()
        if process.channel is None:
            raise build_handshake_error(process.failure_detail)
        return process.channel

    async def _run_process(self, process: _ServerProcess) -> None:
        """In its own task, so that a slow start continues after the first call has timed out."""
        channel, command = None, process.program.command
        try:
            channel = await StdioChannel.start_process(process.program)
            async with asyncio.timeout(START_TIMEOUT_S):
                await negotiate_version(channel, expects_handshake=command in self._handshake_commands)
            if channel.version not in MODERN_PROTOCOL_VERSIONS:
                self._handshake_commands.add(command)
            process.channel = channel
            process.started.set()
            await asyncio.wait([channel.reader])
        except (NoResponseError, TimeoutError) as error:
            detail = error.detail if isinstance(error, NoResponseError) else _("It did not start in time.")
            process.failure_detail = (channel.stderr_tail if channel else "") or detail
        finally:
            process.is_retired, process.is_stopping = True, True
            process.started.set()
            if channel:
                await channel.stop_process()

    def _retire_process(self, process: _ServerProcess) -> None:
        """New calls get another process. This one stops after its last call."""
        process.is_retired = True
        if process.task and not process.call_count and not process.is_stopping:
            process.is_stopping = True
            process.task.cancel()
