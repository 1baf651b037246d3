"""Scores a case with a model. Tool results are stubbed from the case, so no request is sent to an upstream."""

import time
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid
from toolhub.common.scrubbing import MASK
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import as_text
from toolhub.execution.pipeline.steps.argument_repair import apply_defaults, coerce_to_schema
from toolhub.execution.pipeline.steps.arguments import parse_arguments
from toolhub.gateway.vendors.base import ToolCall
from toolhub.quality.evaluation.chat import Chat, EndpointFailed
from toolhub.quality.evaluation.checks import get_expected_tool
from toolhub.quality.evaluation.context import EvaluationContext
from toolhub.quality.models import Result
from toolhub.quality.specs import ItemSpec, ModelSpec, Step

# The number of turns allowed in addition to one per step.
EXTRA_TURNS = 2


def score_with_model(context: EvaluationContext, item: ItemSpec, model: ModelSpec) -> Result:
    result = Result(counts={}, expected=get_expected_tool(item), why="")
    if not item.request.strip():
        return result
    chat, started_at = Chat(context.snapshot, model, context.get_tool_definitions(item), item.request), time.monotonic()
    try:
        _ConversationScorer(context, item, chat).score_conversation(result)
    except EndpointFailed as error:
        result.endpoint_failed, result.why = True, escape_unstorable(str(error))
    result.input_tokens, result.output_tokens, result.cost = chat.input_tokens, chat.output_tokens, chat.cost
    result.ms = (time.monotonic() - started_at) * 1000
    return result


class _ConversationScorer:
    def __init__(self, context: EvaluationContext, item: ItemSpec, chat: Chat) -> None:
        self._context, self._item, self._chat = context, item, chat
        self._remaining_steps = list(item.steps)
        self._called_tools: list[str] = []
        self._valid_call_count = 0

    def score_conversation(self, result: Result) -> None:
        item = self._item
        for _turn in range(len(item.steps) + EXTRA_TURNS):
            calls = self._chat.fetch_tool_calls()
            self._chat.append_tool_results([(call, *self._simulate_call(call)) for call in calls])
            if not (calls and self._remaining_steps):
                break
        call_count, first_tool = len(self._called_tools), self._called_tools[0] if self._called_tools else ""
        is_correct_tool = first_tool in ([step.tool for step in item.steps] or [""])
        has_asked = any(mark in self._chat.text for mark in "?\uff1f")
        is_complete = (
            not self._remaining_steps if item.steps else not call_count and (has_asked or item.expect != "ask")
        )
        result.chosen, result.passed = (
            result.expected if is_correct_tool else first_tool,
            is_correct_tool and is_complete,
        )
        result.counts = {
            "choice": [int(is_correct_tool), 1],
            "valid_arguments": [self._valid_call_count, call_count],
            "completion": [int(is_complete), 1],
            "wasted": [call_count - len(item.steps) + len(self._remaining_steps), call_count],
        }
        if not is_correct_tool:
            result.why = _("it called {tool}").format(tool=first_tool) if first_tool else _("it called nothing")
        elif self._remaining_steps:
            result.why = _("it did not call {tool} with the right arguments").format(tool=self._remaining_steps[0].tool)
        elif not is_complete:
            result.why = _("it did not ask")

    def _simulate_call(self, call: ToolCall) -> tuple[str, bool]:
        self._called_tools.append(call.name[:64] or "?")
        simulation = self._context.simulate_call(self._item, call.name, call.arguments)
        if simulation.outcome in ("hidden", "invalid"):
            return simulation.decisions[-1].detail or _("There is no such tool."), True
        self._valid_call_count += 1
        step = next((step for step in self._remaining_steps if self._matches_step(step, call)), None)
        if step is None:
            return _("The call worked and found nothing."), False
        self._remaining_steps.remove(step)
        return _("Done.") if step.result is None else as_text(step.result), False

    def _matches_step(self, step: Step, call: ToolCall) -> bool:
        if step.tool == call.name:
            shape = self._context.snapshot.tools[call.name].validator.shape
            with suppress(Invalid):
                actual = apply_defaults(
                    coerce_to_schema(parse_arguments(call.arguments, []), shape, [], convert=True), shape
                )
                return _contains_expected(actual, coerce_to_schema(step.arguments or {}, shape, [], convert=True))
        return False


def _contains_expected(actual: Any, expected: Any) -> bool:
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(name in actual and _contains_expected(actual[name], value) for name, value in expected.items())
    return bool(expected == MASK or (actual == expected and isinstance(actual, bool) == isinstance(expected, bool)))
