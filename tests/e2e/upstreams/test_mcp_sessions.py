"""Each conversation has its own state in a stateful MCP server."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from benchmarks.harness import find_free_port, wait_until
from tests.support.fixtures import get_install_directory
from tests.support.notes import is_listening
from tests.support.scenario import click_button, get_outcome, run_concurrently
from tests.support.scripted_mcp import ScriptedMcp
from toolhub.configuration.export import export_configuration
from toolhub.execution.coordination.valkey import get_blocking_client

STATEFUL_TRANSPORTS = pytest.mark.parametrize("notes", ["legacy", "stdio"], indirect=True)
STDIO = pytest.mark.parametrize("notes", ["stdio"], indirect=True)
LOSS_NOTICE = "this call used a new session"
# The server has no option for its listening address.
LISTEN_ON_LOOPBACK = (
    "data:text/javascript,import {Server} from 'node:net'; const {listen} = Server.prototype;"
    "Server.prototype.listen = function (port, callback) { return listen.call(this, port, '127.0.0.1', callback) }"
)


def connect_notes(scenario, notes, **settings):
    scenario.apply_config(sources=[notes.build_source(**{"timeout_ms": 60_000} | settings)])
    scenario.import_document(None, "notes")
    return scenario.grant_tools()


def store_value(bot, value, **identity):
    return bot.call("notes__save", {"store": value}, wait=90, **identity)


def read_state(bot, **identity):
    return get_state(bot.call("notes__find", wait=90, **identity))


def get_state(reply):
    return reply["data"]["structuredContent"]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def run_process(command, environment):
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@STATEFUL_TRANSPORTS
def test_state_is_visible_only_in_its_own_conversation(scenario, notes):
    bot = connect_notes(scenario, notes)
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    store_value(bot, "of u1", conversation="c1")
    store_value(bot, "of the key", subject=None)
    get_blocking_client().flushall()
    assert read_state(bot, conversation="c1")["stored"] == ["of u1"]
    assert read_state(bot, subject=None)["stored"] == ["of the key"]
    assert [
        read_state(bot, subject="u2", conversation="c1")["stored"],
        read_state(bot, conversation="c2")["stored"],
        read_state(scenario.create_agent_client("other"), conversation="c1")["stored"],
        read_state(scenario.create_agent_client(), subject=None)["stored"],
    ] == [[]] * 4


@STATEFUL_TRANSPORTS
def test_shared_source_has_one_session(scenario, notes):
    bot = connect_notes(scenario, notes, session="shared")
    store_value(bot, "of u1", conversation="c1")
    assert read_state(bot, subject="u2", conversation="c2")["stored"] == ["of u1"]


@STATEFUL_TRANSPORTS
def test_lost_state_is_reported_once_to_each_conversation(scenario, notes):
    bot = connect_notes(scenario, notes)
    first_replies = [store_value(bot, "old", subject=subject) for subject in ("u1", "u2")]
    notes.stop()
    for pid in filter(psutil.pid_exists, {get_state(reply)["pid"] for reply in first_replies}):
        psutil.Process(pid).kill()
        wait_until(lambda pid=pid: not psutil.pid_exists(pid))
    notes.start()
    replies = [
        store_value(bot, "new"),
        bot.call("notes__find", wait=90),
        bot.call("notes__find", subject="u2", wait=90),
    ]
    assert [get_state(reply)["stored"] for reply in replies] == [["new"], ["new"], []]
    assert [LOSS_NOTICE in reply["content"] for reply in first_replies + replies] == [False, False, True, False, True]
    assert notes.read_call_log() == ["save"] * 3 + ["find"] * 2


@pytest.mark.parametrize("notes", ["legacy"], indirect=True)
def test_concurrent_calls_in_one_session_get_their_own_results(scenario, notes):
    bot = connect_notes(scenario, notes, headers={"X-Request": "{call.id}"})
    states = run_concurrently(lambda n: get_state(bot.call(f"notes__{('find', 'save')[n % 2]}", {"n": n}, wait=90)), 24)
    assert [state["arguments"]["n"] for state in states] == list(range(24))
    assert len({state["session_digest"] for state in states}) == 1


@STDIO
def test_processes_are_limited_and_stopped_when_idle(scenario, notes):
    bot = connect_notes(scenario, notes, max_processes=2)
    pids = [get_state(store_value(bot, "old", subject=subject))["pid"] for subject in ("u1", "u2", "u3")]
    assert list(map(psutil.pid_exists, pids)) == [False, True, True]
    scenario.apply_and_wait(sources=[notes.build_source(max_processes=2, timeout_ms=60_000, session_idle_s=1)])
    reply = bot.call("notes__find", wait=90)
    assert (LOSS_NOTICE in reply["content"], get_state(reply)["stored"]) == (True, [])
    wait_until(lambda: not psutil.pid_exists(get_state(reply)["pid"]))


@STDIO
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_workers_share_one_process_for_a_conversation(scenario, notes, stop_signal):
    bot = connect_notes(scenario, notes)
    command = [sys.executable, "-m", "toolhub", "worker", "--only", "calls"]
    with run_process(command, scenario.toolhub.environment | scenario.toolhub.get_instance_variables()):
        # Only the second worker can take this call, so it starts the process.
        with scenario.suspend_processes("calls-worker"):
            pid = get_state(store_value(bot, 0))["pid"]
        # Either worker takes these.
        assert {get_state(store_value(bot, number))["pid"] for number in range(1, 20)} == {pid}
        assert read_state(bot)["stored"] == list(range(20))
        assert get_blocking_client().info("commandstats")["cmdstat_spop"]["calls"] > 0
        psutil.Process(pid).parent().send_signal(stop_signal)
    wait_until(lambda: not is_running(pid))
    reply = store_value(bot, "new")
    assert (LOSS_NOTICE in reply["content"], get_state(reply)["stored"]) == (True, ["new"])
    assert notes.read_call_log().count("save") == 21


@STDIO
def test_call_withdrawn_from_a_suspended_worker_runs_once(scenario, notes):
    bot = connect_notes(scenario, notes)
    first_pid = get_state(store_value(bot, "old"))["pid"]
    command = [sys.executable, "-m", "toolhub", "worker", "--only", "calls"]
    with run_process(command, scenario.toolhub.environment | scenario.toolhub.get_instance_variables()):
        with scenario.suspend_processes("calls-worker"):
            reply = store_value(bot, "new")
        assert (LOSS_NOTICE in reply["content"], get_state(reply)["stored"]) == (True, ["new"])
        states = [read_state(bot) for _attempt in range(6)]
    assert all(state["stored"] == ["new"] and state["pid"] != first_pid for state in states)
    assert notes.read_call_log().count("save") == 2


def test_idle_session_is_deleted_and_id_is_encrypted(scenario):
    server = ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent(session_idle_s=1, timeout_ms=2000)
    assert get_outcome(bot.call("find")) == "success"
    assert server.calls[0].headers["mcp-session-id"] not in scenario.dump_database()
    wait_until(lambda: not server.session_ids)
    assert LOSS_NOTICE in bot.call("find")["content"]


def test_session_loss_during_lookup_is_reported(scenario):
    server = ScriptedMcp(scenario, "stateful")
    server.connect_agent()
    bot = scenario.grant_tools(
        {"tools": ["save"], "lookup": {"tool": "find", "arguments": {}}, "require": "has(lookup.content)"}
    )
    assert get_outcome(bot.call("save", {"n": 1}, wait=30)) == "success"
    server.session_ids.clear()
    assert LOSS_NOTICE in bot.call("save", {"n": 2}, wait=30)["content"]


def test_cached_result_stays_in_its_conversation(scenario):
    server = ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent({"cache_ttl_s": 600})
    assert [bot.call("find", conversation=name)["cached"] for name in ("c1", "c1", "c2")] == [False, True, False]


@pytest.mark.parametrize("mode", ["modern", "legacy"])
def test_stateless_server_has_no_per_conversation_overhead(scenario, mode):
    server = ScriptedMcp(scenario, mode)
    bot = server.connect_agent()
    row_count = scenario.execute_sql("SELECT count(*) FROM execution_mcpsession")
    bot.call("save", wait=30)
    scenario.service.requests.clear()
    assert {get_outcome(bot.call("save", subject=f"user{number}", wait=30)) for number in range(3)} == {"success"}
    assert (server.get_methods(), scenario.execute_sql("SELECT count(*) FROM execution_mcpsession")) == (
        ["tools/call"] * 3,
        row_count,
    )


@pytest.mark.parametrize("transport", ["streamableHttp", "stdio"])
def test_official_everything_server_keeps_state_for_each_subject(scenario, transport):
    script = get_install_directory("node") / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    node, port = shutil.which("node"), find_free_port()

    def toggle_logging(subject):
        return bot.call(tool, subject=subject, key=os.urandom(8).hex(), wait=90)["content"]

    @contextmanager
    def run_server():
        if transport == "stdio":
            yield
            return
        with run_process([node, "--import", LISTEN_ON_LOOPBACK, str(script), transport], {"PORT": str(port)}):
            wait_until(lambda: is_listening(port))
            yield

    address = {"command": [node, str(script)]} if transport == "stdio" else {"url": f"http://127.0.0.1:{port}/mcp"}
    with run_server():
        scenario.apply_config(sources=[{"name": "all", "kind": "mcp", "allow_private_network": True, **address}])
        scenario.import_document(None, "all")
        bot = scenario.grant_tools()
        [tool] = (name for name in bot.get_tools() if name.endswith("logging"))
        assert [toggle_logging(subject).split()[0] for subject in ("u1", "u2", "u1")] == ["Started"] * 2 + ["Stopped"]
    if transport != "stdio":
        # This server answers 400 for an unknown session.
        with run_server():
            content = toggle_logging("u2")
        assert (content.split()[0], "[secret]" in content, LOSS_NOTICE in content) == ("Started", True, True)


def test_session_setting_is_edited_in_the_console_and_exported(scenario, console):
    ScriptedMcp(scenario, "stateful").connect_agent()
    page = console()
    page.goto("/sources/srv/edit/")
    page.get_by_label("Server state").select_option("shared")
    click_button(page, "Save")
    wait_until(lambda: export_configuration()["sources"][0].get("session") == "shared")
    response = scenario.get_user_client("ada").post("/sources", json=scenario.build_source(session="shared"))
    assert (response.status_code, "only to an MCP source" in response.text) == (422, True)
