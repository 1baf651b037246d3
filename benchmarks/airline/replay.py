"""Replays the recorded airline conversations of τ-bench against policy.yaml. See docs/benchmarks.md."""

import argparse
import gzip
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from benchmarks.harness import start_harness

POLICY_PATH = Path(__file__).with_name("policy.yaml")
AGENT = "airline-agent"
_WRITE_PREFIXES = ("book", "cancel", "update", "send")
# For each lookup tool: the table of a step's `state`, and the template of a row's key.
_TABLES = {
    "get_user_details": ("users", "{user_id}"),
    "get_reservation_details": ("reservations", "{reservation_id}"),
    "get_flight_status": ("flights", "{flight_number}/{date}"),
}


class RecordedAirline(ThreadingHTTPServer):
    """Answers the current step's tool with its recorded result, and a lookup from the step's state."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.step: dict[str, Any] = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def build_configuration(self, directory: Path) -> dict[str, Any]:
        tools = [
            definition["function"]
            | {
                "source": "airline",
                "http": {"method": "POST", "path": f"/{(name := definition['function']['name'])}"},
                "side_effect": "write" if name.startswith(_WRITE_PREFIXES) else "readonly",
            }
            for definition in json.loads((directory / "tools.json").read_bytes())
        ]
        source = {"name": "airline", "base_url": f"http://127.0.0.1:{self.server_port}", "allow_private_network": True}
        return {"sources": [source], "tools": tools}

    def build_response(self, tool: str, arguments: dict[str, Any]) -> tuple[int, str]:
        if tool == self.step["message"]["tool_calls"][0]["function"]["name"]:
            return 422 if self.step["result"].startswith("Error") else 200, self.step["result"]
        table, key_template = _TABLES[tool]
        row = self.step["state"][table].get(key_template.format_map(arguments))
        return (200, json.dumps(row)) if row else (404, "Error: not found")


class _Handler(BaseHTTPRequestHandler):
    server: RecordedAirline
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        arguments = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, text = self.server.build_response(self.path.strip("/"), arguments)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if text.startswith(("{", "[")) else "text/plain")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_arguments: Any) -> None:
        pass


def replay_conversations(client: httpx.Client, airline: RecordedAirline, directory: Path) -> dict[str, tuple[int, int]]:
    """Return, for each label, the number of calls that Toolhub stopped and the number of all calls."""
    stopped, totals = Counter[str](), Counter[str]()
    for index, line in enumerate(gzip.decompress((directory / "airline.jsonl.gz").read_bytes()).splitlines()):
        conversation = json.loads(line)
        headers = dict.fromkeys(("Toolhub-Conversation", "Toolhub-Subject"), f"airline-{index}")
        headers["Toolhub-Subject-Attributes"] = json.dumps({"user_id": conversation["user_id"]})
        for airline.step in (step for step in conversation["steps"] if "message" in step):
            body = {"format": "openai", "message": airline.step["message"]}
            [call] = client.post("/api/v1/turns", json=body, headers=headers).raise_for_status().json()["calls"]
            label = airline.step.get("label") or (
                "failed_read" if airline.step["result"].startswith("Error") else "read"
            )
            totals[label] += 1
            stopped[label] += not call["attempts"]
    return {label: (stopped[label], total) for label, total in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="with airline.jsonl.gz and tools.json")
    directory = parser.parse_args().directory
    with start_harness() as (toolhub, _upstream), RecordedAirline() as airline:
        toolhub.apply_configuration(airline.build_configuration(directory))
        toolhub.run_command("apply", str(POLICY_PATH))
        headers = {"Authorization": f"Bearer {toolhub.create_key(AGENT)}"}
        with httpx.Client(base_url=toolhub.url, headers=headers, trust_env=False, timeout=60) as client:
            for label, (stopped, total) in sorted(replay_conversations(client, airline, directory).items()):
                print(f"{label}: {stopped} of {total} stopped")
        airline.shutdown()


if __name__ == "__main__":
    main()
