import shutil
import sys

import pytest

from benchmarks.harness import wait_until
from registry.importing.functions import extract_tool_definitions
from registry.specs import SourceSpec
from tests.support.scenario import get_outcome
from toolhub.common.errors import Invalid

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="Install bubblewrap.")
SCRIPTS = {"name": "lab", "kind": "python", "scripts": True, "timeout_ms": 3000, "sandbox": {"disk_mb": 4}}
MATHS = '''
from typing import Literal

def mean(values: list[float], unit: Literal["m", "km"] = "m", *, label: str | None = None) -> float:
    """Gives the mean.

    Args:
        values: The numbers.
    """
    print("noise")
    return sum(values) / len(values)

def _helper(): ...
'''


def make_script_runner(scenario, **settings):
    scenario.apply_config(sources=[SCRIPTS | settings])
    bot = scenario.grant_tools({"tools": ["lab__run_script"]})
    return lambda script: bot.call("lab__run_script", {"script": script})


def test_schema_is_derived_from_signature_and_docstring():
    [tool] = extract_tool_definitions(SourceSpec(name="maths", kind="python", code=MATHS)).values()
    assert (tool["name"], tool["description"], tool["parameters"]["required"]) == (
        "maths__mean",
        "Gives the mean.",
        ["values"],
    )
    assert tool["parameters"]["properties"] == {
        "values": {"type": "array", "items": {"type": "number"}, "description": "The numbers."},
        "unit": {"enum": ["m", "km"], "default": "m"},
        "label": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }
    with pytest.raises(Invalid, match="line 1: Order is not a type"):
        extract_tool_definitions(SourceSpec(name="s", kind="python", code="def f(order: Order):\n 'Doc.'"))


@needs_bubblewrap
def test_function_runs_and_wildcard_grant_excludes_scripts(scenario):
    scenario.apply_config(sources=[{"name": "maths", "kind": "python", "code": MATHS}, SCRIPTS])
    bot = scenario.grant_tools()
    assert (list(bot.get_tools()), bot.call("maths__mean", {"values": [1, 2]})["data"]) == (["maths__mean"], 1.5)
    assert bot.call("maths__mean", {"values": [1, 2]})["content"] == "1.5\nThe code printed: noise"
    assert "The code printed: noise" in bot.call("maths__mean", {"values": []})["content"]
    assert "ZeroDivisionError: division by zero (line 11)" in bot.call("maths__mean", {"values": []})["content"]
    assert scenario.apply_config(scenario.toolhub.run_command("export").stdout).differences == []
    assert "ok       Sandbox" in scenario.toolhub.run_command("doctor").stdout


@needs_bubblewrap
def test_sandbox_hides_host_files_environment_and_network(scenario, tmp_path):
    (tmp_path / "private").write_text("secret")
    run = make_script_runner(scenario)
    connect_script = f"import socket; socket.create_connection(('127.0.0.1', {scenario.service.server_port}), 1)"
    assert "FileNotFoundError" in run(f"open({str(tmp_path / 'private')!r})")["content"]
    assert "Read-only" in run("open('/note', 'w')")["content"]
    assert "ConnectionRefusedError" in run(connect_script)["content"]
    reply = run("import os, glob; result = [open(p).read() for p in glob.glob('/proc/self/environ')], dict(os.environ)")
    assert (get_outcome(reply), "DATABASE_URL" in reply["content"], "TOOLHUB" in reply["content"]) == (
        "success",
        False,
        False,
    )
    assert get_outcome(run("open('note', 'w').write('x')")) == "success"
    assert run("import os; result = os.listdir()")["data"]["result"] == []
    assert get_outcome(make_script_runner(scenario, sandbox={"network": True})(connect_script)) == "success"


@needs_bubblewrap
def test_resource_limits_stop_script_with_specific_error(scenario):
    run = make_script_runner(scenario)
    scripts_by_limit = {
        "time limit": "while True: pass",
        "memory limit": "held = []\nwhile True: held.append(bytes(10**7))",
        "32 processes": "import os, time\nwhile True:\n    if not os.fork(): time.sleep(60)",
        "output limit": "import os\nwhile True: os.write(1, b'x' * 9999)",
        "disk limit": "file = open('f', 'wb')\nwhile True: file.write(bytes(10**6))",
    }
    assert [limit for limit, script in scripts_by_limit.items() if limit not in run(script)["content"]] == []
    worker = scenario.toolhub.find_processes("calls-worker")[0]
    assert wait_until(lambda: len(worker.children(recursive=True)) <= len(worker.children()))


@needs_bubblewrap
def test_two_tools_use_conflicting_versions_of_one_library(scenario):
    source = "import idna\ndef version():\n    'Gives it.'\n    return idna.__version__"
    pins = {"old": "3.4", "new": "3.10"}
    scenario.apply_config(
        sources=[
            {"name": name, "kind": "python", "code": source, "requirements": [f"idna=={pin}"], "timeout_ms": 90_000}
            for name, pin in pins.items()
        ]
    )
    bot = scenario.grant_tools()
    assert {name: bot.call(f"{name}__version", wait=100)["data"] for name in pins} == pins


@needs_bubblewrap
def test_stdio_server_sees_only_configured_directories(scenario, tmp_path):
    shared, private = tmp_path / "shared", tmp_path / "private"
    for directory in (shared, private):
        directory.mkdir()
        directory.chmod(0o755)
    server = (
        "import os; from mcp.server import MCPServer; server = MCPServer('files')\n"
        "@server.tool()\ndef exists(path: str) -> bool: return os.path.exists(path)\nserver.run()"
    )
    sandbox = {"read": [sys.prefix, sys.base_prefix, str(shared)]}
    tool = {
        "name": "exists",
        "source": "files",
        "description": "Looks.",
        "mcp": {"name": "exists"},
        "side_effect": "readonly",
    }
    scenario.apply_config(
        sources=[{"name": "files", "kind": "mcp", "command": [sys.executable, "-c", server], "sandbox": sandbox}],
        tools=[tool | {"parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}],
    )
    bot = scenario.grant_tools()
    assert ["true" in bot.call("exists", {"path": str(directory)})["content"] for directory in (shared, private)] == [
        True,
        False,
    ]
