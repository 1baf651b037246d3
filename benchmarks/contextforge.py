"""Runs IBM's ContextForge gateway for comparison, with its fastest settings."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg
from psycopg.conninfo import conninfo_to_dict

from benchmarks import workload
from benchmarks.harness import Toolhub, Upstream, find_free_port, is_healthy, wait_until
from benchmarks.load import LoadTarget

_SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
)
_SETTINGS = {
    "CACHE_TYPE": "redis",
    "DB_POOL_SIZE": "40",
    "SSRF_ALLOW_LOCALHOST": "true",
    "RATE_LIMITING_ENABLED": "false",
    "TOOL_RATE_LIMIT": "100000000",
    "TOOL_CONCURRENT_LIMIT": "1000",
    "PASSWORD_CHANGE_ENFORCEMENT_ENABLED": "false",
    "DISABLE_ACCESS_LOG": "true",
    "LOG_LEVEL": "ERROR",
    # It otherwise builds a TLS context for each call, even to a plain HTTP upstream.
    "SKIP_SSL_VERIFY": "true",
}


class ContextForge:
    def __init__(self, environment_dir: Path) -> None:
        self._bin_directory = environment_dir.resolve() / "bin"
        self._port = find_free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    @contextmanager
    def run_server(self, toolhub: Toolhub) -> Iterator[ContextForge]:
        """Start the gateway with a database on Toolhub's PostgreSQL server and the same Valkey build."""
        valkey_port = find_free_port()
        settings = {name: f"{secrets.token_urlsafe(36)}aA1!" for name in _SECRETS} | _SETTINGS
        settings |= {"DATABASE_URL": _create_database(toolhub), "REDIS_URL": f"redis://127.0.0.1:{valkey_port}/0"}
        valkey = [
            toolhub.find_processes("valkey-server")[0].exe(),
            "--bind",
            "127.0.0.1",
            "--port",
            str(valkey_port),
            "--save",
            "",
        ]
        gunicorn = [str(self._bin_directory / "gunicorn"), "mcpgateway.main:app", "-k", "uvicorn.workers.UvicornWorker"]
        gunicorn += ["-b", f"127.0.0.1:{self._port}", "-w", "2", "--timeout", "200"]
        token = [
            str(self._bin_directory / "python"),
            "-m",
            "mcpgateway.utils.create_jwt_token",
            "--admin",
            "--exp",
            "600",
        ]
        token += ["--username", "admin@example.com", f"--secret={settings['JWT_SECRET_KEY']}"]
        directory, environment = toolhub.data_directory.parent, {**os.environ, **settings}
        with (directory / "contextforge.log").open("w") as log:
            processes = [
                subprocess.Popen(c, env=environment, cwd=directory, stdout=log, stderr=log) for c in (valkey, gunicorn)
            ]
            try:
                token_output = subprocess.check_output(token, env=environment, cwd=directory, stderr=log, text=True)
                self.headers = {"Authorization": f"Bearer {token_output.split()[-1]}"}
                wait_until(lambda: is_healthy(f"{self.url}/health"), 240, interval_s=1)
                yield self
            finally:
                for process in reversed(processes):
                    process.terminate()
                    process.wait()

    def add_tool(self, name: str, upstream: Upstream) -> None:
        tool = {"name": name, "url": f"{upstream.url}/instant", "integration_type": "REST", "request_type": "POST"}
        body = {"tool": {**tool, "description": "Gives one order's state.", "input_schema": workload.SCHEMA}}
        httpx.post(
            f"{self.url}/tools", json=body, headers=self.headers, timeout=120, trust_env=False
        ).raise_for_status()

    def build_target(self, name: str) -> LoadTarget:
        body = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": name, "arguments": workload.ARGUMENTS},
        }
        return LoadTarget(f"{self.url}/rpc", self.headers, body, (workload.UPSTREAM_MARKER,))


def _create_database(toolhub: Toolhub) -> str:
    url = toolhub.get_instance_variables()["DATABASE_URL"]
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE contextforge")
    parts = conninfo_to_dict(url)
    return f"postgresql+psycopg://{parts['user']}:{parts['password']}@/contextforge?host={parts['host']}"
