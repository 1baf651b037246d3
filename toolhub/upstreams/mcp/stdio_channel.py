"""MCP's stdio transport: one child process, which concurrent requests share."""

import asyncio
import os
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _
from mcp.client.stdio import get_default_environment

from toolhub.upstreams.endpoint import Program
from toolhub.upstreams.http.transport import MAX_RESPONSE_BYTES, build_too_large_error
from toolhub.upstreams.mcp.messages import (
    Message,
    RpcResponse,
    build_cancellation,
    build_handshake_error,
    build_request,
    decode_message,
    encode_message,
    read_response,
    respond_to_server_request,
)
from toolhub.upstreams.outcomes import NoResponseError
from toolhub.upstreams.sandbox.bubblewrap import SandboxUnavailable, build_sandbox_command, require_sandbox

_STDERR_TAIL_BYTES = 1000
# A longer line cannot be matched to its request, so it ends the process.
_MAX_LINE_BYTES = 4 * MAX_RESPONSE_BYTES
_EXIT_TIMEOUT_S = 2


class StdioChannel:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.version = ""
        self._process, self._stdin, self._stderr_tail = process, process.stdin, b""
        self._pending: dict[str | int | None, asyncio.Future[Message | NoResponseError]] = {}
        self._stderr_reader = asyncio.create_task(self._read_stderr(process.stderr))
        self._is_open = True
        # Finishes when the process has closed its output.
        self.reader = asyncio.create_task(self._read_stdout(process.stdout))

    @classmethod
    async def start_process(cls, program: Program) -> StdioChannel:
        command = list(program.command)
        try:
            if program.sandbox:
                await asyncio.to_thread(require_sandbox)
                command = build_sandbox_command(command, program.sandbox, cwd=program.cwd, reserves_address_space=True)
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                # A few basic variables, such as PATH, and none of Toolhub's own.
                env=get_default_environment() | dict(program.env),
                cwd=program.cwd,
                start_new_session=True,
                limit=_MAX_LINE_BYTES,
            )
        except OSError as error:
            raise build_handshake_error(f"{error.filename or program.command[0]}: {error.strerror}.") from None
        except SandboxUnavailable as error:
            raise build_handshake_error(error.detail) from None
        return cls(process)

    @property
    def is_open(self) -> bool:
        return self._is_open and self._process.returncode is None and not self._stdin.is_closing()

    @property
    def stderr_tail(self) -> str:
        """For admins only: it may name files and settings."""
        return " ".join(self._stderr_tail.decode(errors="replace").split())[-300:]

    async def send_request(
        self, method: str, params: dict[str, Any], headers: Mapping[str, str] | None = None
    ) -> RpcResponse:
        if not self.is_open:
            await asyncio.wait([self._stderr_reader], timeout=0.2)
            raise self._build_disconnect_error(sent=False)
        request = build_request(method, params, self.version)
        future = self._pending[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            self._write_message(request)
            message = await future
        except asyncio.CancelledError:
            if method == "tools/call":
                self._write_message(build_cancellation(request["id"]))
            raise
        finally:
            del self._pending[request["id"]]
        if isinstance(message, NoResponseError):
            raise message
        return read_response(message, request["id"]) or RpcResponse()

    async def send_message(self, message: dict[str, Any]) -> None:
        self._write_message(message)

    async def stop_process(self) -> None:
        """Close stdin and then signal the process group, as the MCP specification requires."""
        self._stdin.close()
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_TIMEOUT_S)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal_number)
        await asyncio.wait([self.reader], timeout=_EXIT_TIMEOUT_S)
        self.reader.cancel()
        self._stderr_reader.cancel()

    def _write_message(self, message: dict[str, Any]) -> None:
        if self.is_open:
            self._stdin.write(encode_message(message) + b"\n")

    async def _read_stdout(self, stdout: asyncio.StreamReader) -> None:
        is_too_large = False
        try:
            while line := await stdout.readline():
                message = decode_message(line)
                if message is None or message.id is None:
                    continue
                if message.method:
                    self._write_message(respond_to_server_request(message))
                elif (future := self._pending.get(message.id)) and not future.done():
                    future.set_result(message)
            self._is_open = False
            await asyncio.wait([self._stderr_reader], timeout=0.2)
        except (ValueError, OSError) as error:
            is_too_large = isinstance(error, ValueError)
        finally:
            self._is_open = False
            for future in self._pending.values():
                if not future.done():
                    future.set_result(
                        build_too_large_error() if is_too_large else self._build_disconnect_error(sent=True)
                    )

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while chunk := await stderr.read(65536):
                self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]

    def _build_disconnect_error(self, *, sent: bool) -> NoResponseError:
        message = _("The connection to the service broke before it had answered.")
        return NoResponseError(message, sent=sent, detail=self.stderr_tail)
