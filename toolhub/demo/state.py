"""Demo state, persisted in the data directory so that every start prints the same credentials."""

import secrets
import shlex
import socket
from pathlib import Path
from typing import Self

import msgspec

from toolhub.common.files import write_private_file

USER_ROLES = {"ada": "admin", "rita": "reviewer", "anna": "analyst"}
AGENT = "support-bot"
_FILE = "demo.json"


class DemoState(msgspec.Struct):
    shop_port: int = 0
    shop_token: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    passwords: dict[str, str] = {}
    agent_key: str = ""
    is_loaded: bool = False
    has_calls: bool = False

    @classmethod
    def load(cls, data_directory: Path) -> Self:
        path = data_directory / _FILE
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    @classmethod
    def create_listener(cls, data_directory: Path) -> socket.socket:
        """Return the shop's listening socket, on the previous port if it is available."""
        state = cls.load(data_directory)
        try:
            listener = socket.create_server(("127.0.0.1", state.shop_port))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        state.shop_port = listener.getsockname()[1]
        state.save(data_directory)
        return listener

    def save(self, data_directory: Path) -> None:
        write_private_file(data_directory / _FILE, msgspec.json.encode(self).decode())

    def format_welcome_message(self, url: str) -> str:
        logins = "\n".join(f"  {USER_ROLES[name]:<9} {name:<5} {password}" for name, password in self.passwords.items())
        headers = [
            f"Authorization: Bearer {self.agent_key}",
            "Toolhub-Subject: c-1001",
            "Content-Type: application/json",
        ]
        body = '{"tool": "query_user_orders", "arguments": {"user_id": "c-1001"}}'
        curl = shlex.join(
            ["curl", f"{url}/api/v1/calls", *(argument for line in headers for argument in ("-H", line)), "-d", body]
        )
        return f"\nDemo logins (role, name, password):\n{logins}\n\nMake a call as the agent {AGENT}:\n  {curl}\n"
