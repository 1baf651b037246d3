"""The value of each lookup, variable and rule in one evaluation of a policy."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

from toolhub.common.exact_json import encode_json
from toolhub.common.scrubbing import Scrubber
from toolhub.policy.evaluator import PolicyResult
from toolhub.policy.graph import HISTORY, LOOKUPS, VARIABLES, Reference
from toolhub.policy.inputs import InputsRequired

_MAX_LINE_VALUE_CHARACTERS = 200


class TraceEntry(msgspec.Struct, omit_defaults=True):
    kind: Literal["lookup", "variable", "history", "rule"]
    name: str
    # `evaluated`, `not needed` or `failed`. For a rule: `passed`, `skipped`, `violated` or `failed`.
    outcome: str
    expression: str = ""
    value: Any = None
    # The error, or the message of a violated rule.
    detail: str = ""


class PolicyTrace(msgspec.Struct):
    policy: str
    mode: str
    decision: str
    entries: list[TraceEntry]

    def format_lines(self) -> list[str]:
        return [
            f"{entry.kind} {entry.name} = {_truncate_value(entry.value)}"
            if entry.outcome == "evaluated"
            else f"{entry.kind} {entry.name}: {entry.outcome}" + (f" ({entry.detail})" if entry.detail else "")
            for entry in self.entries
        ]


def build_trace(result: PolicyResult, scrubber: Scrubber) -> PolicyTrace:
    spec = result.policy.spec

    def build_entry(kind: Any, reference: Reference, expression: str) -> TraceEntry:
        name, value = reference.name or reference.root, result.values.get(reference, InputsRequired())
        if isinstance(value, InputsRequired):
            return TraceEntry(kind, name, "not needed", expression)
        if isinstance(value, Exception):
            return TraceEntry(kind, name, "failed", expression, detail=scrubber.scrub_text(str(value)))
        return TraceEntry(kind, name, "evaluated", expression, scrubber.scrub_value(convert_to_json(value)))

    entries = [build_entry("lookup", Reference(LOOKUPS, name), lookup.tool) for name, lookup in spec.lookups.items()]
    entries += [
        build_entry("variable", Reference(VARIABLES, name), value if isinstance(value, str) else "")
        for name, value in spec.variables.items()
    ]
    if HISTORY in result.values:
        entries.append(build_entry("history", HISTORY, ""))
    for rule, outcome, message, error in result.rules:
        value = {"passed": True, "violated": False}.get(outcome)
        expression = rule.when or "" if outcome == "skipped" else rule.require
        entries.append(
            TraceEntry("rule", rule.name, outcome, expression, value, scrubber.scrub_text(str(error or message)))
        )
    return PolicyTrace(spec.name, spec.mode, result.decision, entries)


def convert_to_json(value: Any) -> Any:
    return msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=str)


def _truncate_value(value: Any) -> str:
    text = encode_json(value).decode()
    return text if len(text) <= _MAX_LINE_VALUE_CHARACTERS else text[:_MAX_LINE_VALUE_CHARACTERS] + "…"
