"""Runs one call of a Python function or script, in a sandbox of its own."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from toolhub.common.exact_json import encode_json
from toolhub.upstreams.http.decoding import decode_body
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse
from toolhub.upstreams.sandbox.bubblewrap import build_sandbox_command, require_sandbox
from toolhub.upstreams.sandbox.environments import get_environment_directory, install_requirements
from toolhub.upstreams.sandbox.settings import Sandbox

MAX_OUTPUT_BYTES = 1024 * 1024
MAX_CONCURRENT_SANDBOXES = 8
_PYTHON = os.path.realpath(sys.executable)
# The interpreter looks for its library beside its real path, and the prefix may be a symbolic link.
_LIBRARY_DIRECTORY = os.path.realpath(f"{sys.base_prefix}/lib")
_RUNNER_SOURCE = Path(__file__).with_name("runner.py").read_text()
_SINGLE_THREAD_ENV = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class CodeRequest(NamedTuple):
    code: str
    function: str | None
    arguments: dict[str, Any]
    requirements: tuple[str, ...]
    env: dict[str, str]
    sandbox: Sandbox
    # Unused, but every request type has `headers`.
    headers: dict[str, str]


class SandboxRunner:
    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_SANDBOXES)
        self._preparation_tasks: dict[tuple[str, ...], asyncio.Task[None]] = {}

    async def send_request(self, request: CodeRequest, *, write: bool, timeout_s: float) -> UpstreamResponse:
        deadline = asyncio.get_running_loop().time() + timeout_s
        try:
            async with asyncio.timeout_at(deadline):
                await self._wait_for_environment(request.requirements)
                await self._semaphore.acquire()
        except TimeoutError:
            raise NoResponseError(
                _("This tool's sandbox is still being prepared, or all are busy."), sent=False
            ) from None
        try:
            async with asyncio.timeout_at(deadline):
                output = await _run_in_sandbox(request)
        except TimeoutError:
            message = _("The code was stopped at its time limit of {seconds:.3g} s.").format(seconds=timeout_s)
            raise NoResponseError(message, sent=True, timed_out=True, transient=False) from None
        finally:
            self._semaphore.release()
        return _build_response(output, request.sandbox, write=write)

    async def _wait_for_environment(self, requirements: tuple[str, ...]) -> None:
        task = self._preparation_tasks.get(requirements)
        if task is None or (task.done() and task.exception()):
            task = self._preparation_tasks[requirements] = asyncio.create_task(
                asyncio.to_thread(_prepare_environment, requirements)
            )
        # The installation continues after the call that started it has timed out.
        await asyncio.shield(task)


def _prepare_environment(requirements: tuple[str, ...]) -> None:
    require_sandbox()
    if requirements:
        install_requirements(requirements)


async def _run_in_sandbox(request: CodeRequest) -> bytes:
    paths = [str(get_environment_directory(request.requirements))] if request.requirements else []
    interpreter_paths = [path for path in (_PYTHON, _LIBRARY_DIRECTORY) if not path.startswith("/usr/")]
    command = build_sandbox_command(
        [_PYTHON, "-I", "-S", "-X", "utf8", "-c", _RUNNER_SOURCE],
        request.sandbox,
        extra_read_paths=[*interpreter_paths, *paths],
    )
    job = {"code": request.code, "function": request.function, "arguments": request.arguments, "paths": paths}
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env={}, start_new_session=True
    )
    assert process.stdin and process.stdout and process.stderr
    readers = [asyncio.create_task(_read_output(stream)) for stream in (process.stdout, process.stderr)]
    try:
        process.stdin.write(encode_json(job | {"env": _SINGLE_THREAD_ENV | request.env}))
        process.stdin.close()
        return (await asyncio.gather(*readers))[0]
    finally:
        for reader in readers:
            reader.cancel()
        with suppress(ProcessLookupError):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


async def _read_output(stream: asyncio.StreamReader) -> bytes:
    try:
        await stream.readexactly(MAX_OUTPUT_BYTES + 1)
    except asyncio.IncompleteReadError as error:
        return error.partial
    raise NoResponseError(_("The code was stopped at its output limit of 1 MiB."), sent=True, transient=False)


def _build_response(output: bytes, sandbox: Sandbox, *, write: bool) -> UpstreamResponse:
    outcome = decode_body(output, "application/json", None)[0]
    if isinstance(outcome, dict) and "result" in outcome:
        return UpstreamResponse("ok", outcome["result"], printed=str(outcome.get("printed") or ""))
    if not isinstance(outcome, dict):
        raise NoResponseError(
            _("The code ended without a result. It may have passed a limit."), sent=True, transient=False
        )
    limit_messages = {
        "memory": _("The code was stopped at its memory limit of {mb} MiB.").format(mb=sandbox.memory_mb),
        "disk": _("The code was stopped at its disk limit of {mb} MiB.").format(mb=sandbox.disk_mb),
        "processes": _("The code was stopped at its limit of {count} processes.").format(count=sandbox.processes),
    }
    message = limit_messages.get(str(outcome.get("limit"))) or str(outcome.get("error"))
    if write and (sandbox.network or sandbox.write):
        # The code may have had side effects. Its error message could contain a secret, and this path does not scrub it.
        raise NoResponseError(_("The code failed part of the way."), sent=True, transient=False, detail=message)
    return UpstreamResponse("refused", message, printed=str(outcome.get("printed") or ""))
