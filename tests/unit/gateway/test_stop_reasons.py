from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from google.genai.types import FinishReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus

from tests.support.entry_points import build_vendor_message
from toolhub.gateway.vendors.registry import VENDOR_FORMATS

ENVELOPES = [
    ("anthropic", lambda message, reason: message | {"stop_reason": reason}),
    ("openai", lambda message, reason: {"message": message, "finish_reason": reason}),
    ("openai", lambda message, reason: {"choices": [{"message": message, "finish_reason": reason}]}),
    ("openai-responses", lambda message, reason: {"output": message, "status": reason}),
    ("gemini", lambda message, reason: {"content": message, "finish_reason": reason}),
    ("gemini", lambda message, reason: {"candidates": [{"content": message, "finishReason": reason}]}),
]
SDK_REASONS = {
    "anthropic": get_args(BetaStopReason),
    "openai": get_args(Choice.model_fields["finish_reason"].annotation),
    "openai-responses": get_args(ResponseStatus),
    "gemini": [reason.value for reason in FinishReason],
}
COMPLETE_REASONS = {
    "anthropic": {"end_turn", "tool_use", "pause_turn", "compaction"},
    "openai": {"stop", "tool_calls", "function_call"},
    "openai-responses": {"completed"},
    "gemini": {"STOP", "FINISH_REASON_UNSPECIFIED"},
}


@pytest.mark.parametrize(("vendor", "wrap_message"), ENVELOPES)
def test_abnormal_stop_reason_marks_last_call_truncated(vendor, wrap_message):
    message = build_vendor_message(vendor, [("refund", {"amount": 1}), ("refund", {"amount": 2})])
    assert set(SDK_REASONS[vendor]) > COMPLETE_REASONS[vendor]
    for reason in (*SDK_REASONS[vendor], None):
        expected = [False, reason is not None and reason not in COMPLETE_REASONS[vendor]]
        assert [
            call.was_cut_off for call in VENDOR_FORMATS[vendor].parse_tool_calls(wrap_message(message, reason))
        ] == expected, reason


def test_gemini_handles_partial_call_and_blocked_candidate():
    partial = {"role": "model", "parts": [{"functionCall": {"name": "refund", "willContinue": True}}]}
    assert VENDOR_FORMATS["gemini"].parse_tool_calls(partial)[0].was_cut_off
    assert VENDOR_FORMATS["gemini"].parse_tool_calls({"candidates": [{"finishReason": "SAFETY"}]}) == []
