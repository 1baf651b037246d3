"""Resolves the scope of a statistics request, limited to what the user may view."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from registry.models import Tool
from toolhub.calls.filters import NO_TOOL
from toolhub.common.errors import Forbidden, Invalid, Problem
from toolhub.common.strict_json import escape_unstorable
from toolhub.insights.aggregates import StatisticsScope
from toolhub.insights.models import AGENT, ALL, TOOL


def build_call_filters(scope: StatisticsScope, filters: Mapping[str, str]) -> dict[str, str]:
    """Return the call list filters that match exactly the calls counted in the rollups of `scope`."""
    call_filters = {"tool_source" if name == "source" else name: value for name, value in filters.items()}
    # A call that was rejected before its tool version was resolved is counted under NO_TOOL.
    return call_filters | ({"min_version": "1"} if scope.level == TOOL and filters.get("tool") != NO_TOOL else {})


def parse_scope(user: Any, query: Mapping[str, Any]) -> tuple[StatisticsScope, dict[str, str]]:
    """Return the scope and the requested filters, which `build_call_filters` converts to call list filters."""
    filters = {name: escape_unstorable(query[name]) for name in ("tool", "agent", "source", "model") if query.get(name)}
    model, can_view_all = filters.get("model"), "view" in user.effective_permissions.global_verbs
    if "agent" in filters:
        if filters.keys() & {"tool", "source"}:
            raise Invalid(Problem(("agent",), _("cannot be combined with a tool or a source.")))
        if not can_view_all:
            raise Forbidden(_("An agent's figures cover tools that you may not view."))
        return StatisticsScope(AGENT, [filters["agent"]], model), filters
    if can_view_all and "tool" in filters and "source" not in filters:
        # Statistics remain available after the tool is deleted.
        return StatisticsScope(TOOL, [filters["tool"]], model), filters
    if can_view_all and "source" not in filters:
        return StatisticsScope(ALL, None, model), filters
    tools = Tool.filter_permitted(user.effective_permissions).filter(
        **{field: filters[name] for name, field in (("tool", "name"), ("source", "source")) if name in filters}
    )
    return StatisticsScope(TOOL, list(tools.values_list("name", flat=True)), model), filters
