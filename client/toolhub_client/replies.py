"""The client's result and error types."""

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

Format = Literal["openai", "openai-responses", "anthropic", "gemini"]


class ToolhubError(Exception):
    """The request was invalid, or Toolhub was unreachable. A rejected or failed call is returned as a Reply instead."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Reply:
    id: str
    tool: str
    status: Literal["success", "empty", "error", "pending"]
    data: Any
    content: str
    error: dict[str, Any] | None
    approval: dict[str, Any] | None
    replayed: bool
    cached: bool
    degraded: bool
    # {"status", "headers"} of an HTTP source's response.
    upstream: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        return cls(**{field.name: document[field.name] for field in fields(cls) if field.name in document})

    def follow_up(self, format: Format) -> dict[str, Any]:
        """Build a user message with the outcome of a pending call, whose tool call already has a result message."""
        text = f"[Not the user's words] The earlier call to {self.tool} stands as {self.status}:\n{self.content}"
        return {"role": "user", "parts": [{"text": text}]} if format == "gemini" else {"role": "user", "content": text}


@dataclass(frozen=True)
class Turn:
    # Ready to append to the conversation. Empty if the model called no tool.
    messages: list[Any]
    calls: list[Reply]

    @property
    def pending(self) -> list[Reply]:
        return [call for call in self.calls if call.status == "pending"]
