"""The built-in tools that run an agent's own plan. They need no grant, because each step is authorized."""

import re
from typing import Annotated, Any

import msgspec

from registry.compiled import CompiledSource, CompiledTool
from registry.graphs import MAX_STEPS, Step
from registry.specs import WORKFLOWS
from toolhub.access.grants import RoleGrant
from toolhub.access.specs import Grant
from toolhub.common.scrubbing import normalize_field_name
from toolhub.common.specs import RuleText, SpecStruct

PLAN, READ_PLAN = "toolhub__plan", "toolhub__read_plan"


class Plan(SpecStruct, kw_only=True, frozen=True):
    steps: Annotated[list[Step], msgspec.Meta(min_length=1, max_length=MAX_STEPS)]
    # What the steps' rules read as `args`.
    arguments: dict[str, Any] = {}
    output: RuleText | None = None

    def strip_values(self) -> Plan:
        """Return only the graph of the steps. Arguments and expressions may hold the user's data."""
        steps = [
            Step(id=step.id, tool=step.tool, condition=step.condition and "true", after=sorted(step.needs))
            for step in self.steps
        ]
        return Plan(steps=steps)


def find_secret_arguments(plan: Any, secret_names: frozenset[str]) -> frozenset[str]:
    """Return the names of the arguments that a step passes as a secret parameter. `plan` is not yet validated."""
    if isinstance(plan, list):
        return frozenset().union(*(find_secret_arguments(part, secret_names) for part in plan))
    if not isinstance(plan, dict):
        return frozenset()
    rules = " ".join(str(rule) for name, rule in plan.items() if normalize_field_name(name) in secret_names)
    referenced_names = map(normalize_field_name, re.findall(r"""args\s*(?:\.|\[\s*["'])\s*([\w-]+)""", rules))
    return find_secret_arguments(list(plan.values()), secret_names).union(referenced_names)


def _build_plan_tool(name: str, version_id: int, side_effect: str) -> CompiledTool:
    parameters = {"type": "object", "properties": {field: {} for field in Plan.__struct_fields__}}
    definition = {"name": name, "source": WORKFLOWS, "description": name, "side_effect": side_effect}
    return CompiledTool(version_id, 1, definition | {"parameters": parameters}, [version_id])


# No stored version has these ids.
PLAN_TOOLS = {
    PLAN: _build_plan_tool(PLAN, 2**62, "write"),
    READ_PLAN: _build_plan_tool(READ_PLAN, 2**62 + 1, "readonly"),
}
PLAN_SOURCE = CompiledSource({"name": WORKFLOWS, "kind": "workflow"}, "", 0)
PLAN_GRANTS = [RoleGrant("any", 0, Grant(tools=list(PLAN_TOOLS)))]
