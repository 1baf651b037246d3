"""The embedded PostgreSQL and Valkey. They listen on private Unix sockets only."""

import os
import pwd
import shutil
import signal
import socket
from pathlib import Path
from typing import Any

import psycopg

from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file
from toolhub.embedded.instance import LocalInstance
from toolhub.embedded.programs import ensure_programs_installed
from toolhub.embedded.supervisor import ChildProcess, Supervisor

_POSTGRESQL_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_permissions": "0700",
    "max_connections": "300",
    "shared_buffers": "256MB",
    "max_wal_size": "2GB",
    # The tables of in-flight calls have a high rate of inserts and deletes.
    "autovacuum_naptime": "10s",
    # A failed statement would otherwise be logged with the payloads in it.
    "log_error_verbosity": "terse",
    "log_min_error_statement": "panic",
}


def start_servers(instance: LocalInstance, supervisor: Supervisor) -> None:
    if not (instance.embeds_database or instance.embeds_broker):
        return
    bin_directory = ensure_programs_installed()
    (instance.data_directory / "logs").mkdir(mode=0o700, exist_ok=True)
    _create_socket_directory(instance.socket_directory)
    if instance.embeds_broker:
        _start_valkey(instance, bin_directory, supervisor)
    if instance.embeds_database:
        _start_postgresql(instance, bin_directory, supervisor)


def _create_socket_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.is_symlink() or directory.stat().st_uid != os.geteuid():
        raise ToolhubError(f"{directory} belongs to another user. Remove it and start again.")
    directory.chmod(0o711)


def _start_valkey(instance: LocalInstance, bin_directory: Path, supervisor: Supervisor) -> None:
    path = str(instance.socket_directory / "valkey")
    command = [str(bin_directory / "valkey-server"), "--port", "0", "--unixsocket", path, "--unixsocketperm", "700"]
    command += ["--save", "", "--maxmemory", "512mb", "--maxmemory-policy", "volatile-lru", "--loglevel", "warning"]
    options = {"cwd": instance.socket_directory, "env": {"LC_ALL": "C"}}
    supervisor.start_child(
        ChildProcess("Valkey server", command, 0, log=instance.data_directory / "logs/valkey.log", options=options)
    )

    def is_listening() -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(path) == 0

    supervisor.wait_until(is_listening, "Valkey server")


def _start_postgresql(instance: LocalInstance, bin_directory: Path, supervisor: Supervisor) -> None:
    cluster_directory, socket_directory = (
        instance.data_directory / "postgresql",
        instance.socket_directory / "postgresql",
    )
    _ensure_owned_directory(socket_directory)
    if not cluster_directory.exists():
        _initialize_cluster(instance, bin_directory, supervisor, cluster_directory)
    _ensure_owned_directory(cluster_directory)
    settings = {**_POSTGRESQL_SETTINGS, "unix_socket_directories": str(socket_directory)}
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    supervisor.start_child(
        _build_postgresql_child("PostgreSQL server", instance, bin_directory / "postgres", cluster_directory, arguments)
    )

    def try_prepare_database() -> bool:
        try:
            with psycopg.connect(
                instance.build_environment()["DATABASE_URL"], dbname="postgres", autocommit=True
            ) as server:
                if not server.execute("SELECT FROM pg_database WHERE datname = 'toolhub'").fetchall():
                    server.execute("CREATE DATABASE toolhub")
        except psycopg.OperationalError:
            return False
        return True

    supervisor.wait_until(try_prepare_database, "PostgreSQL server", timeout_s=600)


def _initialize_cluster(
    instance: LocalInstance, bin_directory: Path, supervisor: Supervisor, cluster_directory: Path
) -> None:
    """Run initdb in a temporary directory and rename it, so that an interruption never leaves a partial cluster."""
    temporary_directory, password_path = (
        cluster_directory.with_suffix(".new"),
        instance.socket_directory / "postgresql/password",
    )
    shutil.rmtree(temporary_directory, ignore_errors=True)
    _ensure_owned_directory(temporary_directory)
    write_private_file(password_path, instance.database_password)
    if user := _get_unprivileged_user():
        os.chown(password_path, user.pw_uid, user.pw_gid)
    arguments = ["--username=toolhub", "--auth=scram-sha-256", f"--pwfile={password_path}", "--encoding=UTF8"]
    arguments += ["--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    try:
        supervisor.run_to_completion(
            _build_postgresql_child(
                "database set-up", instance, bin_directory / "initdb", temporary_directory, arguments
            )
        )
    except PermissionError:
        message = (
            f"PostgreSQL runs as the user nobody, who cannot reach {bin_directory}. Choose another TOOLHUB_CACHE_DIR."
        )
        raise ToolhubError(message) from None
    finally:
        password_path.unlink()
    temporary_directory.rename(cluster_directory)


def _build_postgresql_child(
    name: str, instance: LocalInstance, program: Path, cluster_directory: Path, arguments: list[str]
) -> ChildProcess:
    options: dict[str, Any] = {"cwd": cluster_directory, "env": {"LC_ALL": "C", "TZ": "UTC", "PATH": os.defpath}}
    location = str(cluster_directory)
    if user := _get_unprivileged_user():
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        # The process changes directory before dropping privileges, so this path works even inside a private home
        # directory.
        location = "/proc/self/cwd"
    log = instance.data_directory / "logs/postgresql.log"
    return ChildProcess(name, [str(program), "-D", location, *arguments], 0, signal.SIGINT, log, options)


def _ensure_owned_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    user = _get_unprivileged_user()
    if user and directory.stat().st_uid != user.pw_uid:
        for path in (directory, *directory.rglob("*")):
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _get_unprivileged_user() -> pwd.struct_passwd | None:
    """Return the user "nobody" if the process runs as root, which PostgreSQL rejects. Otherwise return None."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None
