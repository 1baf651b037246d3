"""Determines whether a call requires approval, and from which groups."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from approvals.specs import (
    DEFAULT_EXPIRY_S,
    DEFAULT_REMINDER_S,
    END_USER,
    ONE_REVIEWER,
    Impact,
    PolicySpec,
    Stage,
)
from audit.reason_codes import ReasonCode
from audit.records import Decision, build_decision
from registry.compiled import CompiledTool
from toolhub.access.specs import Lookup
from toolhub.common.characters import convert_identifier_to_words
from toolhub.common.rules.engine import RuleError, RuleVariables
from toolhub.common.templating import PLACEHOLDER, as_text, fill_template

_MAX_VALUE_IN_SUMMARY = 120
_READS_IMPACT = re.compile(r"\b(impact|preview)\b")

# A summary fragment, and whether the model wrote it.
SummaryPart = tuple[str, bool]


class PolicyInputs(Protocol):
    def get_variables(self, policy: PolicySpec) -> RuleVariables: ...

    def get_preview(self, read: Lookup) -> Any:
        """Return the result of `read`. Raise RuleError if it failed."""


class ImpactAssessment(msgspec.Struct):
    """The impact of a call, formatted with a policy's `impact.text`."""

    text: str
    is_known: bool
    # The preview tool, or None if the impact was computed from the arguments.
    preview: str | None


class _PolicyMatch(NamedTuple):
    policy: PolicySpec
    reason: Decision
    stages: list[Stage]
    impact: ImpactAssessment | None


class ApprovalRequirement(NamedTuple):
    reasons: list[Decision]
    stages: list[Stage]
    impacts: list[ImpactAssessment]
    summary_template: str
    expires_in_s: int
    remind_every_s: int

    def build_summary(self, tool: str, arguments: Mapping[str, Any], context: Mapping[str, Any]) -> list[SummaryPart]:
        if not self.summary_template:
            return [(": ".join(map(convert_identifier_to_words, tool.split("__"))).capitalize(), False)]
        values = {**arguments, **context}
        return [
            (_truncate_value(values.get(fragment, "(none)")), fragment in arguments and fragment not in context)
            if index % 2
            else (fragment, False)
            for index, fragment in enumerate(PLACEHOLDER.split(self.summary_template))
        ]

    def is_met_by(self, stages: Sequence[Stage]) -> bool:
        return all(
            _count_required_votes(stages, stage.by) >= _count_required_votes(self.stages, stage.by)
            for stage in self.stages
        )


def compute_requirement(
    tool: CompiledTool, policies: Iterable[PolicySpec], inputs: PolicyInputs, review_reasons: list[Decision]
) -> ApprovalRequirement | None:
    """Return the combined requirement of the `policies` whose condition is true, or None.

    `policies` are those that select `tool`. Any entry in `review_reasons` requires a reviewer.
    """
    matches = [match for policy in policies if (match := _match_policy(policy, tool, inputs))]
    reasons = [match.reason for match in matches]
    stages = _merge_stages([match.stages for match in matches])
    if tool.spec.risk == "high":
        review_reasons = [build_decision("held", ReasonCode.HIGH_RISK), *review_reasons]
    if review_reasons:
        reasons += review_reasons
        if all(stage.by == END_USER for stage in stages):
            stages.append(ONE_REVIEWER)
    if not stages:
        return None
    return ApprovalRequirement(
        reasons,
        stages,
        [match.impact for match in matches if match.impact],
        next((match.policy.summary for match in matches if match.policy.summary), ""),
        min((match.policy.expires_in_s for match in matches), default=DEFAULT_EXPIRY_S),
        min((match.policy.remind_every_s for match in matches), default=DEFAULT_REMINDER_S),
    )


def _match_policy(policy: PolicySpec, tool: CompiledTool, inputs: PolicyInputs) -> _PolicyMatch | None:
    variables, failures, impact = inputs.get_variables(policy), [], None

    def is_applicable(rule: str | None) -> bool:
        """Evaluate `rule`. A RuleError counts as true, so the call requires approval."""
        try:
            return not rule or tool.get_rule(rule, policy.selector, *policy.rule_variables).evaluate_condition(
                variables
            )
        except RuleError as error:
            failures.append(str(error))
            return True

    # A preview is a separate call, so it is made only if it can affect the result.
    if policy.impact and (_READS_IMPACT.search(policy.when or "") or is_applicable(policy.when)):
        variables, impact = _evaluate_impact(policy, policy.impact, tool, variables, inputs)
    stages = [stage for stage in policy.stages if is_applicable(stage.when)] if is_applicable(policy.when) else []
    if not stages:
        return None
    reason = build_decision("held", ReasonCode.APPROVAL_POLICY, policy.when, next(iter(failures), ""), name=policy.name)
    return _PolicyMatch(policy, reason, stages, impact)


def _evaluate_impact(
    policy: PolicySpec, impact: Impact, tool: CompiledTool, variables: RuleVariables, inputs: PolicyInputs
) -> tuple[RuleVariables, ImpactAssessment]:
    preview_tool = impact.preview.tool if impact.preview else None
    try:
        if impact.preview:
            variables = {**variables, "preview": inputs.get_preview(impact.preview)}
        value = tool.get_rule(impact.value, policy.selector, *policy.impact_variables, condition=False).evaluate_value(
            variables
        )
    except RuleError:
        return variables, ImpactAssessment(fill_template(impact.text, lambda _name: "?"), False, preview_tool)
    formatted_value = (
        f"{value:,}".removesuffix(".0") if type(value) in (int, float, Decimal) else _truncate_value(value)
    )
    return {**variables, "impact": value}, ImpactAssessment(
        fill_template(impact.text, lambda _name: formatted_value), True, preview_tool
    )


def _merge_stages(stage_lists: list[list[Stage]]) -> list[Stage]:
    """Merge `stage_lists`. One vote counts for every policy that requires the voter's group."""
    merged_stages: list[Stage] = []
    for stages in stage_lists:
        available_votes = {stage.by: _count_required_votes(merged_stages, stage.by) for stage in stages}
        for stage in stages:
            covered = min(stage.quorum, available_votes[stage.by])
            available_votes[stage.by] -= covered
            if covered < stage.quorum:
                merged_stages.append(replace(stage, quorum=stage.quorum - covered, when=None))
    # One policy's escalation group must not replace a group that another policy requires.
    return [
        stage
        if not stage.escalate_to or all(_is_escalation_allowed(stages, stage) for stages in stage_lists)
        else replace(stage, escalate_to=None)
        for stage in merged_stages
    ]


def _is_escalation_allowed(stages: list[Stage], escalating: Stage) -> bool:
    substitutes = {stage.escalate_to for stage in stages if stage.by == escalating.by}
    return not substitutes or escalating.escalate_to in substitutes


def _count_required_votes(stages: Sequence[Stage], group: str) -> int:
    return sum(stage.quorum for stage in stages if stage.by == group)


def _truncate_value(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _MAX_VALUE_IN_SUMMARY else text[:_MAX_VALUE_IN_SUMMARY] + "…"
