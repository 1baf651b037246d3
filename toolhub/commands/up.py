"""`toolhub up`, `toolhub web` and `toolhub worker`: supervisor processes, which do not load Django."""

import errno
import os
import shutil
import socket
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import redis

from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file
from toolhub.demo.state import DemoState
from toolhub.embedded.instance import LocalInstance
from toolhub.embedded.servers import start_servers
from toolhub.embedded.supervisor import ChildProcess, Supervisor

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def run_all_roles(arguments: Namespace) -> None:
    instance = LocalInstance()
    if arguments.reload and not find_spec("watchfiles"):
        raise ToolhubError("--reload needs watchfiles. Install Toolhub with its dev extra.")
    with ExitStack() as stack:
        if not stack.enter_context(instance.acquire_lock("up")):
            raise ToolhubError(
                f"Toolhub is already running on the directory {instance.data_directory}, at {instance.url}."
            )
        sockets = _create_listeners(arguments.host, arguments.port, arguments.web_workers)
        host = _ANY_ADDRESS.get(arguments.host, arguments.host)
        write_private_file(
            instance.data_directory / "url", f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
        )
        stack.callback(shutil.rmtree, instance.socket_directory, ignore_errors=True)
        supervisor = stack.enter_context(Supervisor())
        start_servers(instance, supervisor)
        _allow_any_host_name(arguments.host)
        os.environ.update(instance.build_environment())
        _check_broker()

        supervisor.run_to_completion(_build_child_process("database migration", 1, "migrate"))
        demo = _start_demo(instance.data_directory, supervisor) if arguments.demo else None
        _start_workers(supervisor)
        supervisor.start_child(_build_child_process("scheduler", 3, "scheduler"))
        _start_web(supervisor, sockets)
        supervisor.wait_until(lambda: _is_ready(host, arguments.port), "web server")
        if demo and not demo.has_calls:
            supervisor.run_to_completion(_build_child_process("demo agent", 3, "demo", "calls"))
        print(f"\nToolhub is running at {instance.url}", file=sys.stderr)
        if demo:
            print(demo.format_welcome_message(instance.url), file=sys.stderr)
        if arguments.reload:
            stack.enter_context(import_module("toolhub.embedded.reloading").restart_on_change(supervisor))
        print("Press Ctrl-C to stop.", file=sys.stderr)
        supervisor.watch_children()


def run_web_servers(arguments: Namespace) -> None:
    sockets = _create_listeners(arguments.host, arguments.port, arguments.web_workers)
    _allow_any_host_name(arguments.host)
    with Supervisor() as supervisor:
        _start_web(supervisor, sockets)
        host = _ANY_ADDRESS.get(arguments.host, arguments.host)
        supervisor.wait_until(lambda: _is_ready(host, arguments.port, "/healthz"), "web server")
        supervisor.watch_children()


def run_workers(arguments: Namespace) -> None:
    with Supervisor() as supervisor:
        # Fail fast with an error message on problems that a restart cannot fix.
        supervisor.run_to_completion(_build_child_process("check", 1, "check-role"))
        _start_workers(supervisor, arguments.only)
        supervisor.watch_children()


def _start_workers(supervisor: Supervisor, only: str | None = None) -> None:
    for queue in [only] if only else ["calls", "jobs"]:
        supervisor.start_child(_build_child_process(f"{queue} worker", 2, f"{queue}-worker"))


def _create_listeners(host: str, port: int, count: int) -> list[socket.socket]:
    """Return `count` sockets, one per process, so that the kernel balances connections and queues them
    during restarts.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # SO_REUSEPORT would hide another Toolhub on the same port, so bind without it first.
        socket.create_server((host, port), family=family).close()
        return [socket.create_server((host, port), family=family, backlog=4096, reuse_port=True) for _ in range(count)]
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ToolhubError(
                f"Port {port} is already in use. Stop what uses it, or choose another with --port."
            ) from None
        raise ToolhubError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def _start_web(supervisor: Supervisor, sockets: list[socket.socket]) -> None:
    for listener in sockets:
        child = _build_child_process("web server", 3, "web-process", str(listener.fileno()))
        child.options["pass_fds"] = [listener.fileno()]
        supervisor.start_child(child)
    supervisor.shutdown_callbacks.extend(listener.close for listener in sockets)


def _start_demo(data_directory: Path, supervisor: Supervisor) -> DemoState:
    listener = DemoState.create_listener(data_directory)
    command = [sys.executable, "-P", "-m", "toolhub.demo.shop", str(listener.fileno()), str(data_directory)]
    supervisor.start_child(ChildProcess("demo shop", command, 1, options={"pass_fds": [listener.fileno()]}))
    supervisor.shutdown_callbacks.append(listener.close)
    supervisor.run_to_completion(_build_child_process("demo set-up", 1, "demo", "load"))
    return DemoState.load(data_directory)


def _build_child_process(name: str, tier: int, *argv: str) -> ChildProcess:
    # -P keeps the working directory off sys.path, where it could shadow one of Toolhub's packages.
    return ChildProcess(name, [sys.executable, "-P", "-m", "toolhub", *argv], tier)


def _allow_any_host_name(host: str) -> None:
    """Accept any Host header by default if `host` is not a loopback address and TOOLHUB_URL is unset."""
    if host not in ("127.0.0.1", "::1", "localhost") and not os.environ.get("TOOLHUB_URL"):
        os.environ.setdefault("TOOLHUB_ALLOWED_HOSTS", "*")


def _check_broker() -> None:
    try:
        with redis.Redis.from_url(os.environ["REDIS_URL"], socket_timeout=5, retry=None) as broker:
            broker.ping()
    except (redis.RedisError, ValueError) as error:
        raise ToolhubError(f"The broker at REDIS_URL cannot be reached: {error}") from None


def _is_ready(host: str, port: int, path: str = "/readyz") -> bool:
    with closing(HTTPConnection(host, port, timeout=0.5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False
