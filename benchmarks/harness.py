"""Starts a real Toolhub and a real upstream on loopback, for the benchmarks and the tests."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg

ROOT = Path(__file__).parent.parent
_INSTANCE_VARIABLES = ("DATABASE_URL", "REDIS_URL", "TOOLHUB_SECRET_KEY", "TOOLHUB_URL", "TOOLHUB_RUN_ON")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until[T](condition: Callable[[], T], timeout_s: float = 60, interval_s: float = 0.03) -> T:
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after timeout_s={timeout_s}.")
        time.sleep(interval_s)
    return value


def is_healthy(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False, verify=False).status_code == 200
    except httpx.TransportError:
        return False


class Toolhub:
    """Runs `toolhub up` with its own data directory."""

    def __init__(self, data_directory: Path, **variables: str) -> None:
        self.data_directory, self.port = data_directory, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program = [sys.executable, "-m", "toolhub"]
        self.log = data_directory.with_name(data_directory.name + ".log")
        inherited = {name: value for name, value in os.environ.items() if name not in _INSTANCE_VARIABLES}
        self.environment = {**inherited, "TOOLHUB_DATA_DIR": str(data_directory), **variables}

    @contextmanager
    def run_server(self, *options: str) -> Iterator[Toolhub]:
        command = [*self.program, "up", "--port", str(self.port), "--web-workers", "2", *options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        try:
            wait_until(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None, 600)
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            yield self
        finally:
            self.stop()

    def stop(self) -> None:
        # A second SIGTERM skips the wait for in-flight calls.
        while self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(8)
            except subprocess.TimeoutExpired:
                continue

    def run_command(self, *arguments: str, check: bool = True, **variables: str) -> subprocess.CompletedProcess[str]:
        command = [*self.program, *arguments]
        result = subprocess.run(command, env=self.environment | variables, capture_output=True, text=True, check=False)
        if check and result.returncode:
            raise RuntimeError(result.stderr)
        return result

    def apply_configuration(self, configuration: dict[str, Any], *options: str) -> None:
        path = self.data_directory / "configuration.json"
        path.write_text(json.dumps(configuration))
        self.run_command("apply", str(path), *options)

    def create_key(self, agent: str) -> str:
        return self.run_command("key", "create", "--agent", agent).stdout.strip()

    def find_processes(self, role: str) -> list[psutil.Process]:
        """Return this instance's `web-process`, `calls-worker`, `scheduler`, `postgres` or `valkey-server`
        processes.
        """
        processes = []
        for child in psutil.Process(self.process.pid).children():
            try:
                if child.status() != psutil.STATUS_ZOMBIE and role in (child.name(), *child.cmdline()):
                    processes.append(child)
            except psutil.NoSuchProcess:
                continue
        return processes

    def get_instance_variables(self) -> dict[str, str]:
        """Return the environment variables with which the instance connects to PostgreSQL and Valkey."""
        environment = self.find_processes("scheduler")[0].environ()
        return {name: environment[name] for name in _INSTANCE_VARIABLES if name in environment}

    def count_rows(self, from_clause: str) -> int:
        """`from_clause` is a table name with an optional WHERE clause."""
        with psycopg.connect(self.get_instance_variables()["DATABASE_URL"]) as database:
            return int(database.execute(f"SELECT count(*) FROM {from_clause}").fetchall()[0][0])

    def wait_until_embedded(self) -> None:
        wait_until(
            lambda: self.count_rows("discovery_embeddingstate, audit_instance WHERE done_generation = generation"),
            900,
            1,
        )

    def wait_until_ready(self) -> None:
        wait_until(lambda: is_healthy(f"{self.url}/readyz"), 60)


class Upstream:
    def __init__(self) -> None:
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def run_server(self) -> Iterator[Upstream]:
        with subprocess.Popen([sys.executable, "-m", "benchmarks.upstream", str(self.port)], cwd=ROOT) as process:
            try:
                wait_until(lambda: is_healthy(f"{self.url}/counts"))
                yield self
            finally:
                process.terminate()

    def fetch_counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = httpx.get(f"{self.url}/counts", trust_env=False).json()
        return counts

    def build_source(self, name: str) -> dict[str, Any]:
        return {"name": name, "base_url": self.url, "allow_private_network": True}


@contextmanager
def start_harness() -> Iterator[tuple[Toolhub, Upstream]]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Upstream().run_server() as upstream,
        Toolhub(Path(directory) / "data").run_server() as toolhub,
    ):
        yield toolhub, upstream
