"""Activates the agent's language for messages that are addressed to a model."""

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from django.utils import translation

from toolhub.execution.domain.snapshot import AgentEntry

_NO_OVERRIDE = nullcontext()


class _HasAgent(Protocol):
    @property
    def agent(self) -> AgentEntry: ...


def use_agent_language(caller: _HasAgent) -> AbstractContextManager[None]:
    language = caller.agent.spec.language
    return _NO_OVERRIDE if language == "en" else translation.override(language)
