"""Start `mcp_server.py` and configure it as the source `notes`."""

import json
import socket
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import find_free_port, wait_until

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
OPEN_SCHEMA = {"type": "object", "additionalProperties": True}


def build_tool_entry(name, *, read_only=True, **fields):
    return {
        "name": name,
        "description": "Is a > b?",
        "inputSchema": OPEN_SCHEMA,
        "annotations": {"readOnlyHint": read_only},
        **fields,
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class NotesServer:
    def __init__(self, directory, transport):
        self.directory, self.transport, self.port, self.process = directory, transport, find_free_port(), None
        outputs = {"outputSchema": {"type": "object", "required": ["total"]}}
        reads = [
            build_tool_entry("find"),
            build_tool_entry("blocks"),
            build_tool_entry("structured", **outputs),
            build_tool_entry("fails", **outputs),
            build_tool_entry("rejects"),
        ]
        self.set_tools(
            *reads, *(build_tool_entry(name, read_only=False) for name in ("save", "breaks", "crashes", "hangs"))
        )

    def set_tools(self, *tools):
        (self.directory / "tools.json").write_text(json.dumps(tools))

    def build_source(self, **settings):
        if self.transport == "stdio":
            return {
                "name": "notes",
                "kind": "mcp",
                "command": [sys.executable, SCRIPT, str(self.directory)],
                **settings,
            }
        return {
            "name": "notes",
            "kind": "mcp",
            "url": f"http://127.0.0.1:{self.port}/mcp",
            "allow_private_network": True,
            **settings,
        }

    def read_call_log(self):
        return (self.directory / "calls").read_text().split() if (self.directory / "calls").exists() else []

    def start(self):
        if self.transport != "stdio":
            mode_arguments = ["legacy"] * (self.transport == "legacy")
            self.process = subprocess.Popen(
                [sys.executable, SCRIPT, str(self.directory), str(self.port), *mode_arguments]
            )
            wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
