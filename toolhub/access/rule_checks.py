"""Validates the scopes, totals and lookups that grants and policies declare."""

import re
from collections.abc import Iterable, Iterator

from django.utils.translation import gettext as _

from registry.selectors import Catalogue, Selector, ValidationResult, validate_rule
from registry.specs import ToolSpec
from toolhub.access.models import Agent, Role
from toolhub.access.specs import AgentScopedSpec, Lookup, Totals
from toolhub.common.errors import Problem, format_suggestion
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.shapes import Shape, validate_parameter_name


def validate_totals(
    totals: Totals, rules: Iterable[str | None], selector: Selector, tools: list[ToolSpec]
) -> ValidationResult:
    result, text = ValidationResult(), " ".join(filter(None, rules))
    for name, total in totals.items():
        if not re.search(rf"\btotals\W+{name}\b", text):
            message = _("is read by no rule. Use it in one, as totals.{name}.").format(name=name)
            result.errors.append(Problem(("totals", name), message))
        result.merge_result(validate_rule(total.per, ("totals", name, "per"), selector, tools, condition=False))
        if total.sum:
            result.merge_result(validate_rule(f"({total.sum}) > 0.0", ("totals", name, "sum"), selector, tools))
    return result


def validate_scope(spec: AgentScopedSpec, catalogue: Catalogue) -> ValidationResult:
    result = catalogue.validate_selector(spec.selector)
    for field, model in (("roles", Role), ("agents", Agent)):
        for index, name in enumerate(getattr(spec, field)):
            result.errors += model.validate_reference(name, (field, index), ALL_PERMISSIONS)
    return result


def validate_lookup(
    lookup: Lookup, selector: Selector, tools: list[ToolSpec], catalogue: Catalogue
) -> ValidationResult:
    result = ValidationResult(errors=list(validate_lookup_tool(lookup, catalogue)))
    for name, rule in lookup.arguments.items():
        result.merge_result(validate_rule(rule, ("arguments", name), selector, tools, condition=False))
    return result


def validate_lookup_tool(lookup: Lookup, catalogue: Catalogue) -> Iterator[Problem]:
    target = catalogue.tools.get(lookup.tool)
    if target is None:
        message = _("There is no tool named “{name}”.").format(name=lookup.tool)
        yield Problem(("tool",), message + format_suggestion(lookup.tool, catalogue.tools))
        return
    if target.writes or target.risk == "high":
        yield Problem(("tool",), _("must be a read-only tool that needs no approval."))
    shape = Shape(target.parameters)
    for name in lookup.arguments:
        yield from validate_parameter_name(name, shape, ("arguments", name))
    for name in sorted(shape.required - lookup.arguments.keys() - shape.defaults.keys()):
        yield Problem(("arguments", name), _("is required."))
