"""Starts child processes, restarts those that exit, and stops them in tier order."""

import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Self

from toolhub.common.errors import ToolhubError

_PR_SET_PDEATHSIG = 1
_MAX_RESTART_DELAY_S = 10.0


class Interrupted(Exception):
    """A stop signal was received during startup."""


@dataclass
class ChildProcess:
    name: str
    command: list[str]
    # Lower tiers stop last: the database outlives the workers, which outlive the web servers.
    tier: int
    stop_signal: signal.Signals = signal.SIGTERM
    log: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)

    process: subprocess.Popen[bytes] | None = None
    _started_at: float = 0.0
    _restart_at: float | None = None
    _restart_delay_s: float = 0.0

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        self._started_at, self._restart_at = time.monotonic(), None
        with self.log.open("ab") if self.log else nullcontext(sys.stderr) as output:
            # Start a new session, so that only the supervisor receives Ctrl-C and controls the shutdown order.
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=self._set_parent_death_signal,
                **self.options,
            )

    def restart_if_exited(self) -> None:
        if self.is_running or self.process is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            self._restart_delay_s = (
                0 if now - self._started_at > 3 else min(self._restart_delay_s * 2 + 0.2, _MAX_RESTART_DELAY_S)
            )
            self._restart_at = now + self._restart_delay_s
            print(f"The {self.name} stopped (status {self.process.returncode}). Starting it again.", file=sys.stderr)
        if now >= self._restart_at:
            self.start()

    def send_signal(self, signal_number: int) -> None:
        if self.process and self.is_running:
            self.process.send_signal(signal_number)

    def read_log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-5:]) if self.log else ""

    def _set_parent_death_signal(self) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(self.stop_signal))


class Supervisor:
    def __init__(self, *, handle_signals: bool = True) -> None:
        self._children: list[ChildProcess] = []
        self._stop_requests = 0
        self.shutdown_callbacks: list[Callable[[], None]] = []
        if handle_signals:
            for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Under nohup, SIGHUP stays ignored.
                if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
                    signal.signal(signal_number, self._request_stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for callback in self.shutdown_callbacks:
            callback()
        for tier in sorted({child.tier for child in self._children}, reverse=True):
            self._stop_children([child for child in self._children if child.tier == tier], graceful=tier > 0)

    def start_child(self, child: ChildProcess) -> None:
        self._children.append(child)
        child.start()

    def run_to_completion(self, child: ChildProcess) -> None:
        self.start_child(child)
        self.wait_until(lambda: not child.is_running, child.name, timeout_s=float("inf"), ignored_child=child)
        self._children.remove(child)
        if child.process and child.process.returncode:
            if child.log:
                raise ToolhubError(f"The {child.name} failed.\n{child.read_log_tail()}")
            raise SystemExit(1)  # The child has already printed its error.

    def wait_until(
        self,
        condition: Callable[[], bool],
        description: str,
        timeout_s: float = 120,
        ignored_child: ChildProcess | None = None,
    ) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self._stop_requests:
                raise Interrupted
            for child in self._children:
                if child is not ignored_child and not child.is_running:
                    raise ToolhubError(f"The {child.name} stopped while starting.\n{child.read_log_tail()}".strip())
            if time.monotonic() > deadline:
                raise ToolhubError(f"Timed out after {timeout_s} s waiting for the {description}.")
            time.sleep(0.03)

    def watch_children(self) -> None:
        """Restart children that exit, until a stop signal is received."""
        while not self._stop_requests:
            for child in self._children:
                child.restart_if_exited()
            time.sleep(0.1)

    def restart_children(self, *, min_tier: int) -> None:
        """Stop the children of `min_tier` and above. `watch_children` starts them again."""
        for child in self._children:
            if child.tier >= min_tier:
                child.send_signal(child.stop_signal)

    def _request_stop(self, signal_number: int, frame: FrameType | None) -> None:
        self._stop_requests += 1

    def _stop_children(self, children: list[ChildProcess], *, graceful: bool) -> None:
        """Stop `children`. If `graceful`, wait for calls in progress to finish, unless another stop signal arrives."""
        for child in children:
            child.send_signal(child.stop_signal)
        started_at, initial_stop_requests, has_notified = time.monotonic(), self._stop_requests, False
        while any(child.is_running for child in children):
            elapsed_s = time.monotonic() - started_at
            if (graceful and self._stop_requests > initial_stop_requests) or elapsed_s > (660 if graceful else 60):
                for child in children:
                    child.send_signal(signal.SIGKILL)
            elif graceful and elapsed_s > 3 and not has_notified:
                has_notified = True
                print("Waiting for calls in progress to finish. Press Ctrl-C again to stop them.", file=sys.stderr)
            time.sleep(0.02)
