"""Saves and validates approval policies, and detects those that no set of users can satisfy."""

from collections.abc import Iterable, Iterator

from django.utils.translation import gettext as _

from approvals.models import Policy
from approvals.specs import END_USER, ONE_REVIEWER, PolicySpec, Stage
from audit import changes
from registry.selectors import Catalogue, ValidationResult, get_catalogue, validate_rule
from registry.specs import ToolSpec
from toolhub.access.grants import GrantSet
from toolhub.access.models import BUILT_IN_GROUPS, Agent, Role
from toolhub.access.rule_checks import validate_lookup, validate_totals
from toolhub.access.users import list_group_members
from toolhub.common.actors import Actor
from toolhub.common.errors import Problem, find_typos, raise_if_any
from toolhub.common.schemas import format_list
from toolhub.common.shapes import Shape, validate_parameter_name
from toolhub.common.templating import find_placeholders, is_context_name


def save_policy(*, actor: Actor, spec: PolicySpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        policy = changes.load_for_edit(Policy, spec.name, revision)
        raise_if_any(validate_policy(spec, get_catalogue()).errors)
        return changes.save_spec(actor=actor, target=policy, spec=spec)


def list_policy_warnings(spec: PolicySpec) -> list[str]:
    tools = get_catalogue()
    review = validate_policy(spec, tools)
    return [
        *map(str, review.errors + review.warnings),
        *_iter_quorum_warnings(spec.stages, tools.select_tools(spec.selector)),
    ]


def list_high_risk_warnings(tools: Iterable[ToolSpec]) -> list[str]:
    high_risk_tools = [tool for tool in tools if tool.risk == "high"]
    prefix = _("High-risk tools ({tools}) always need a reviewer.").format(
        tools=format_list(tool.name for tool in high_risk_tools)
    )
    return (
        [f"{prefix} {warning}" for warning in _iter_quorum_warnings([ONE_REVIEWER], high_risk_tools)]
        if high_risk_tools
        else []
    )


def validate_policy(spec: PolicySpec, tool_catalogue: Catalogue) -> ValidationResult:
    selector = spec.selector
    review = tool_catalogue.validate_selector(selector)
    tools = tool_catalogue.select_tools(selector)
    if spec.when:
        review.merge_result(validate_rule(spec.when, ("when",), selector, tools, *spec.rule_variables))
    rules = [spec.when, spec.impact.value if spec.impact else None, *(stage.when for stage in spec.stages)]
    review.merge_result(validate_totals(spec.totals, rules, selector, tools))
    if impact := spec.impact:
        review.merge_result(
            validate_rule(impact.value, ("impact", "value"), selector, tools, *spec.impact_variables, condition=False)
        )
        if impact.preview:
            review.merge_result(validate_lookup(impact.preview, selector, tools, tool_catalogue), "impact", "preview")
        if set(find_placeholders(impact.text)) != {"impact"}:
            review.errors.append(Problem(("impact", "text"), _("must hold {impact}, and no other placeholder.")))
    combined_shape = Shape({"properties": {name: {} for tool in tools for name in Shape(tool.parameters).properties}})
    for name in find_placeholders(spec.summary) if tools else ():
        if not is_context_name(name):
            review.errors += validate_parameter_name(name, combined_shape, ("summary",))
    for index, stage in enumerate(spec.stages):
        review.merge_result(_validate_stage(stage, spec, tools), "stages", index)
    return review


def _validate_stage(stage: Stage, spec: PolicySpec, tools: list[ToolSpec]) -> ValidationResult:
    review = ValidationResult(errors=find_typos(stage.by, BUILT_IN_GROUPS, ("by",)))
    if stage.by == END_USER and stage.quorum > 1:
        review.errors.append(Problem(("quorum",), _("must be 1: a call has one end user.")))
    if stage.when:
        review.merge_result(validate_rule(stage.when, ("when",), spec.selector, tools, *spec.rule_variables))
    if stage.escalate_to:
        review.errors += find_typos(stage.escalate_to, BUILT_IN_GROUPS, ("escalate_to",))
        if END_USER in (stage.by, stage.escalate_to) or stage.by == stage.escalate_to:
            message = _("must be another group. The end user's confirmation cannot be escalated.")
            review.errors.append(Problem(("escalate_to",), message))
        elif not list_group_members(stage.escalate_to):
            review.warnings.append(Problem(("escalate_to",), _("names a group with no members.")))
        if stage.escalate_after_s >= spec.expires_in_s:
            review.errors.append(Problem(("escalate_after_s",), _("must be shorter than expires_in_s.")))
    return review


def _iter_quorum_warnings(stages: list[Stage], tools: list[ToolSpec]) -> Iterator[str]:
    for group in dict.fromkeys(stage.by for stage in stages if stage.by != END_USER):
        required_vote_count = sum(stage.quorum for stage in stages if stage.by == group)
        members = list_group_members(group)
        if len(members) < required_vote_count:
            message = _("Nobody could approve: it takes {needed} from the group “{group}”, which has {count}.")
            yield message.format(needed=required_vote_count, group=group, count=len(members))
        elif len(members) == required_vote_count:
            for agent in Agent.objects.filter(references__overlap=[f"user:{name}" for name in members]):
                grants = GrantSet(role.spec for role in Role.objects.filter(name__in=agent.spec.roles))
                if any(grants.get_effective_grants(tool) for tool in tools):
                    message = _(
                        "Nobody could approve calls by {agent}: {owner} owns it, and “{group}” has too few others."
                    )
                    yield message.format(agent=agent.name, owner=agent.spec.owner, group=group)
