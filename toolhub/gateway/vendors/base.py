"""The interface of a model vendor's format."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from django.utils.functional import Promise

from toolhub.gateway.vendors.definitions import ToolDefinition
from toolhub.gateway.vendors.subsets import StrictMode


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    was_cut_off: bool = False


class ToolResult(NamedTuple):
    call: ToolCall
    content: str
    is_error: bool


class VendorFormat(ABC):
    strict_mode: StrictMode
    # Any other stop reason counts as a truncation, including one that the vendor adds later.
    complete_stop_reasons: frozenset[str]
    # Whether the model sends null to omit an optional argument.
    nulls_mean_absent = False

    @abstractmethod
    def build_tool_definition(self, tool: ToolDefinition) -> ToolDefinition: ...

    @abstractmethod
    def parse_tool_calls(self, message: Any) -> list[ToolCall]:
        """Raise Invalid if `message` is in another format."""

    @abstractmethod
    def build_result_messages(self, results: list[ToolResult]) -> list[dict[str, Any]]: ...

    def restore_argument_names(self, arguments: Any, tool: ToolDefinition | None) -> Any:
        """Reverse any renaming of parameters by `build_tool_definition`."""
        return arguments

    def is_truncated(self, stop_reason: object) -> bool:
        """A message without `stop_reason` counts as complete, because a host may forward only part of a response."""
        return bool(stop_reason) and str(stop_reason).lower() not in self.complete_stop_reasons


class ChatRequest(NamedTuple):
    path: str
    body: dict[str, Any]
    headers: dict[str, str]


class ChatFormat(VendorFormat):
    """A format in which Toolhub can also call a model, for evaluations."""

    label: str | Promise

    @abstractmethod
    def build_chat_request(self, system_prompt: str, messages: list[Any], max_tokens: int) -> ChatRequest: ...

    @abstractmethod
    def parse_chat_response(self, response: Any) -> tuple[dict[str, Any], Any]:
        """Return the message and the stop reason."""
