"""Combines the policies that apply to a call with the default masking of credentials."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from registry.specs import ToolSpec
from toolhub.common.scrubbing import Scrubber, iter_leaf_strings
from toolhub.redaction.detection.names import DETECTORS
from toolhub.redaction.detection.redactor import Redactor, format_label
from toolhub.redaction.specs import Action, RedactionPolicySpec

# The values of `store_payloads`, from the one that stores most.
STORAGE_LEVELS = ("all", "arguments", "none")
# If two policies cover one value, the stricter action applies.
_ACTION_ORDER = ("block", "mask", "tokenize")


class Rule(NamedTuple):
    # Empty for the default rule.
    policy: str
    action: Action
    redactor: Redactor


type Replace = Callable[[Rule, str, Any], str]

DEFAULT_RULE = Rule("", "mask", Redactor(["credential"]))


def build_rule(spec: RedactionPolicySpec) -> Rule:
    return Rule(spec.name, spec.action, Redactor(_list_detectors(spec), spec.fields, spec.patterns))


def format_mask(type_name: str) -> str:
    return f"[{format_label(type_name)}]"


def apply_rules(rules: Iterable[Rule], value: Any, replace: Replace) -> Any:
    """Return `value` itself if no rule matches."""
    for rule in rules:
        value = rule.redactor.redact_value(value, partial(replace, rule))
    return value


def mask_value(rules: Iterable[Rule], value: Any) -> Any:
    return apply_rules(rules, value, lambda _rule, type_name, _original: format_mask(type_name))


class Findings:
    """A `Replace` that masks each value, and counts what the rules found."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        # The first type that each blocking policy found.
        self.blocked: dict[str, str] = {}

    def __call__(self, rule: Rule, type_name: str, original: Any) -> str:
        self.counts[type_name] += 1
        if rule.action == "block":
            self.blocked.setdefault(rule.policy, type_name)
        return format_mask(type_name)

    def format_blocked_types(self) -> str:
        return ", ".join(sorted({*self.blocked.values()}))


class Masker:
    """Masks values and remembers them, because a text that quotes a field's value lacks the key that identifies it."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self.masks: dict[str, str] = {}

    def mask_value(self, value: Any) -> Any:
        return apply_rules(self._rules, value, self._record_mask)

    def build_text_filter(self, scrubber: Scrubber) -> Callable[[str], str]:
        scrub_text = scrubber.copy_with_masks(self.masks).scrub_text
        return lambda text: text and scrub_text(mask_value(self._rules, text))

    def _record_mask(self, _rule: Rule, type_name: str, original: Any) -> str:
        mask = format_mask(type_name)
        self.masks |= dict.fromkeys(iter_leaf_strings(original), mask)
        return mask


class RedactionRules:
    """The rules for one agent's calls to `tool`. For an unknown tool, all of the agent's policies apply to the record.

    `inner_tools` are its steps and its fallback, whose arguments and results its own record repeats.
    """

    def __init__(
        self, policies: Sequence[RedactionPolicySpec], tool: ToolSpec | None, inner_tools: Sequence[ToolSpec] = ()
    ) -> None:
        tools = [tool, *inner_tools] if tool else []
        # A tool that receives real values may echo them.
        own = [policy for policy in policies if tool and _is_covered(policy, tool)]
        related = [policy for policy in policies if not tool or any(_is_covered(policy, other) for other in tools)]
        on_results = [policy for policy in own if "results" in policy.applies_to]
        on_record = [policy for policy in related if {"audit", "arguments"} & {*policy.applies_to}]
        returns_credentials = tool is not None and tool.returns_credentials

        self.is_configured = bool(related)
        self.covers_results = bool(on_results)
        self.results = _build_rules(on_results) + ([] if returns_credentials else [DEFAULT_RULE])
        self.arguments = _build_rules(
            policy for policy in own if "arguments" in policy.applies_to and tool and policy.selector.matches(tool)
        )
        self.record = [*_build_rules(on_record), DEFAULT_RULE]
        # The rules for a stored result, beyond those that were applied when it arrived.
        self.stored_results = _build_rules(
            policy for policy in on_record if "audit" in policy.applies_to and policy not in on_results
        ) + ([DEFAULT_RULE] if returns_credentials else [])
        self.store_payloads = get_strictest_level(other.store_payloads for other in tools)
        self.issues_tokens = any(rule.action == "tokenize" for rule in self.results)
        # Distinguishes cache entries that were redacted under other policies.
        self.identity = [policy.to_document() for policy in on_results]

        self.detokenized_policies = {policy.name for policy in policies if tool and _is_recipient(policy, tool)}
        token_labels = _join_labels(policy for policy in policies if policy.action == "tokenize")
        self.token_pattern = re.compile(rf"\[(?:{token_labels})_[a-z0-9]+\]") if token_labels else None
        # In JSON text: a string that is only a mask, or a masked credential anywhere.
        mask_labels = _join_labels(policy for policy in policies if "results" in policy.applies_to) or "CREDENTIAL"
        self.mask_pattern = re.compile(rf'\[(?:CREDENTIAL\]|(?<="\[)(?:{mask_labels})\](?="))'.encode())


def get_strictest_level(levels: Iterable[str]) -> str:
    return max(levels, key=STORAGE_LEVELS.index, default="all")


def _is_recipient(policy: RedactionPolicySpec, tool: ToolSpec) -> bool:
    return any(fnmatchcase(tool.name, pattern) for pattern in policy.detokenize_for)


def _is_covered(policy: RedactionPolicySpec, tool: ToolSpec) -> bool:
    return policy.selector.matches(tool) or _is_recipient(policy, tool)


def _list_detectors(spec: RedactionPolicySpec) -> Sequence[str]:
    return spec.detectors if spec.detectors or spec.fields or spec.patterns else DETECTORS


def _build_rules(policies: Iterable[RedactionPolicySpec]) -> list[Rule]:
    return sorted(map(build_rule, policies), key=lambda rule: _ACTION_ORDER.index(rule.action))


def _join_labels(policies: Iterable[RedactionPolicySpec]) -> str:
    names = (name for spec in policies for name in (*_list_detectors(spec), *spec.fields, *spec.patterns))
    return "|".join(sorted(set(map(format_label, names))))
