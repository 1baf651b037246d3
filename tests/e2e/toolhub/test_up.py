import json
import re
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest

from benchmarks.harness import Toolhub, wait_until
from tests.support.scenario import AgentClient, get_outcome, make_read_tool


def list_descendants(toolhub):
    return psutil.Process(toolhub.process.pid).children(recursive=True)


def has_no_live_process(processes):
    # If a process exits between wait_procs() and status(), return None so that the caller retries.
    with suppress(psutil.NoSuchProcess):
        return all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=0)[1])


def test_demo_starts_stops_cleanly_and_keeps_data(tmp_path):
    # Use a private directory whose path needs quoting and exceeds the socket path limit.
    (tmp_path / ("it's a long name " * 8)).mkdir(mode=0o700)
    toolhub = Toolhub(tmp_path / ("it's a long name " * 8) / "data")
    with toolhub.run_server("--demo", "--web-workers", "1"):
        output = toolhub.log.read_text()
        [curl] = re.findall(r"^  (curl .*)$", output, re.MULTILINE)
        assert json.loads(subprocess.check_output(f"{curl} --silent --noproxy '*'", shell=True))["status"] == "success"
        listening = {
            c.laddr.ip for p in list_descendants(toolhub) for c in p.net_connections("tcp") if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        with psycopg.connect(toolhub.get_instance_variables()["DATABASE_URL"]) as database:
            database.execute("CREATE EXTENSION IF NOT EXISTS vector")
            assert database.execute(
                "SELECT current_setting('fsync'), current_setting('synchronous_commit')"
            ).fetchall() == [("on", "on")]
        assert stat.S_IMODE((toolhub.data_directory / "secret.key").stat().st_mode) == 0o600
        processes = list_descendants(toolhub)
        toolhub.process.send_signal(signal.SIGINT)
        assert (toolhub.process.wait(30), has_no_live_process(processes)) == (0, True)
    assert "Traceback" not in toolhub.log.read_text()

    # If the instance is not running, a command starts the servers itself.
    records = toolhub.run_command("audit", "export").stdout
    with toolhub.run_server("--demo", "--web-workers", "1"):
        assert "Sign in as admin with" in output and "Sign in as admin with" not in toolhub.log.read_text()
        assert (toolhub.run_command("audit", "export").stdout, curl in toolhub.log.read_text()) == (records, True)
        processes = list_descendants(toolhub)
        toolhub.process.kill()
        wait_until(lambda: has_no_live_process(processes))


def test_second_instance_in_same_directory_is_rejected(toolhub):
    result = toolhub.run_command("up", "--port", "1", check=False)
    assert (result.returncode, result.stderr) == (
        1,
        f"Toolhub is already running on the directory {toolhub.data_directory}, at {toolhub.url}.\n",
    )


def test_port_in_use_is_rejected(toolhub, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for port in (listener.getsockname()[1], toolhub.port):
            result = Toolhub(tmp_path / "data").run_command("up", "--port", str(port), check=False)
            assert (result.returncode, result.stderr.startswith(f"Port {port} is already in use.")) == (1, True)


def test_instance_uses_external_servers_and_worker_mode(scenario, tmp_path):
    token = scenario.setup_agent(make_read_tool()).token
    second = Toolhub(tmp_path / "data", **scenario.toolhub.get_instance_variables(), TOOLHUB_RUN_ON="worker")
    with second.run_server("--web-workers", "1"):
        assert second.find_processes("postgres") + second.find_processes("valkey-server") == []
        bot, [worker] = AgentClient(second.url, token), second.find_processes("calls-worker")
        with scenario.suspend_processes("calls-worker"):
            worker.suspend()
            with pytest.raises(httpx.ReadTimeout):
                bot.post("/api/v1/calls", json={"tool": "get_order"}, timeout=1)
            assert scenario.service.requests == []
            worker.resume()
            assert get_outcome(bot.call("get_order")) == "success"


def test_invalid_settings_report_specific_errors(toolhub, tmp_path):
    variables = toolhub.get_instance_variables()
    cases = [
        ({"TOOLHUB_SECRET_KEY": "x" * 40}, "set up with another secret key"),
        ({"DATABASE_URL": f"postgresql:///x?host={tmp_path}"}, "database cannot be reached"),
        ({"DATABASE_URL": "nonsense"}, "DATABASE_URL"),
        ({"REDIS_URL": f"unix://{tmp_path}/none"}, "REDIS_URL cannot be reached"),
        ({"TOOLHUB_RUN_ON": "workers"}, "TOOLHUB_RUN_ON"),
    ]
    for overrides, message in cases:
        other = Toolhub(tmp_path / "data", **variables | overrides)
        result = other.run_command("up", "--port", str(other.port), check=False)
        assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False), (
            result.stderr
        )


def test_manage_py_finds_no_missing_migration(toolhub):
    command = [sys.executable, "manage.py", "makemigrations", "--check", "--dry-run"]
    assert subprocess.check_output(command, env=toolhub.environment, text=True) == "No changes detected\n"


def test_manage_py_runs_standard_django_commands(toolhub):
    command = [sys.executable, "manage.py", "showmigrations", "audit"]
    assert "[X] 0001_initial" in subprocess.check_output(command, env=toolhub.environment, text=True)
