from datetime import UTC, datetime

import pytest

from audit.records import Payload
from registry.specs import ToolSpec
from tests.support.history import build_call_record
from tests.support.scenario import make_read_tool
from toolhub.common.exact_json import encode_json
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.stored_payloads import reduce_payload, restore_payload
from toolhub.execution.pipeline.steps.attempts import UpstreamOutcome
from toolhub.execution.pipeline.steps.result_redaction import redact_outcome
from toolhub.redaction.detection.redactor import Redactor
from toolhub.redaction.rules import RedactionRules
from toolhub.redaction.specs import RedactionPolicySpec

EMAIL = "grace.h@example.com"


def build_rules(*policies, inner_tools=(), **tool_settings):
    specs = [RedactionPolicySpec.parse({"name": "p", "tools": ["*"], **policy}) for policy in policies]
    return RedactionRules(specs, ToolSpec.parse(make_read_tool(**tool_settings)), inner_tools)


class CallWithRules(CallContext):
    """A call whose rules are given, so that it needs no caller or snapshot."""

    redaction = None

    def __init__(self, rules, payload):
        self.redaction, self.payload = rules, payload
        self.metadata = build_call_record(datetime.now(UTC), "get_order").metadata


def test_rules_order_overlapping_policies_by_strictness():
    rules = build_rules({"action": "tokenize"}, {"action": "mask"}, {"action": "block"})
    assert [rule.action for rule in rules.results] == ["block", "mask", "tokenize", "mask"]


def test_inner_tool_affects_the_record_but_not_the_result():
    inner_tool = ToolSpec.parse(make_read_tool("inner", store_payloads="none"))
    rules = build_rules({"tools": ["inner"]}, inner_tools=[inner_tool])
    assert (rules.store_payloads, rules.covers_results) == ("none", False)
    assert [rule.policy for rule in rules.record] == ["p", ""]


@pytest.mark.parametrize(
    ("policies", "store_payloads"), [([{"detectors": ["email"], "applies_to": ["audit"]}], "all"), ([], "none")]
)
def test_reduced_payload_holds_no_value_and_can_be_restored(policies, store_payloads):
    payload = Payload(request=f"I am {EMAIL}", arguments={"to": EMAIL}, data={"to": EMAIL}, content=EMAIL)
    stored, originals = reduce_payload(CallWithRules(build_rules(*policies, store_payloads=store_payloads), payload))
    assert EMAIL.encode() not in encode_json(stored)
    assert restore_payload(stored, originals) == payload


def test_failed_scan_withholds_the_result_and_logs_no_value(monkeypatch, caplog):
    def raise_error(_self, value, _replace):
        raise ValueError(value)

    monkeypatch.setattr(Redactor, "redact_value", raise_error)
    outcome = redact_outcome(CallWithRules(build_rules(), Payload()), UpstreamOutcome("up", {"to": EMAIL}))
    assert (outcome.error.code, outcome.data) == ("sensitive_data", None)
    assert EMAIL not in repr(outcome) + caplog.text
