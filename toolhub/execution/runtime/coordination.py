"""The state and messages that processes share through Valkey."""

from importlib import import_module
from typing import TYPE_CHECKING

from toolhub.execution.coordination import valkey
from toolhub.execution.coordination.admission import AdmissionController
from toolhub.execution.coordination.canaries import CanaryRouter
from toolhub.execution.coordination.completion_notifier import CompletionNotifier
from toolhub.execution.coordination.dispatch import Dispatcher
from toolhub.execution.storage.history import ConversationHistory

if TYPE_CHECKING:
    from toolhub.execution.coordination.stdio_relay import StdioRelay


class Coordination:
    def __init__(self, history: ConversationHistory) -> None:
        self.valkey = valkey.create_async_client()
        self.admission = AdmissionController(self.valkey)
        self.canaries = CanaryRouter(self.valkey, history)
        self.completions = CompletionNotifier(self.valkey)
        self.dispatcher = Dispatcher()
        # The relay imports the MCP SDK, which would add a second to commands that make no calls.
        relay_module = import_module("toolhub.execution.coordination.stdio_relay")
        self.relay: StdioRelay = relay_module.StdioRelay(self.valkey, self.completions)

    async def require_broker(self) -> None:
        if not self.completions.is_listening:
            with valkey.translate_valkey_errors():
                await self.valkey.ping()
