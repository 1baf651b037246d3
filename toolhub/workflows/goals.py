"""Builds a plan from a goal tool and its transitive dependencies."""

import re
from typing import Any

from django.utils.translation import gettext as _

from registry.graphs import MAX_STEPS, Step
from toolhub.access.grants import get_allowed_parameters
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.templating import as_text
from toolhub.execution.domain.plan_tools import Plan
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.steps.plans import get_granted_tool


def build_goal_plan(snapshot: Snapshot, caller: Caller, goal: str, arguments: dict[str, Any]) -> Plan:
    """Build the plan for `goal`.

    Each argument is passed to every tool in the chain that has a parameter of that name.
    """
    chain, steps, problems, used = [goal], [], [], set()
    for name in chain:
        if get_granted_tool(snapshot, caller, name) is None or len(chain) > MAX_STEPS:
            message = _("There is no tool named “{name}” that you can use.").format(name=name)
            raise Invalid(Problem(("goal",), message if name == goal else _("needs a tool that you may not use.")))
        tool = snapshot.tools[name]
        shape, dependencies = (
            tool.validator.shape,
            [dependency for dependency in tool.spec.depends_on if dependency.required],
        )
        chain += dict.fromkeys(dependency.tool for dependency in dependencies if dependency.tool not in chain)
        allowed = get_allowed_parameters(snapshot.get_grants(caller.agent, tool, caller.roles))
        parameters = [parameter for parameter in shape.properties if allowed is None or parameter in allowed]
        supplied, bind = [parameter for parameter in parameters if parameter in arguments], {}
        used |= set(supplied)
        for parameter in (parameter for parameter in parameters if parameter not in supplied):
            providers = [
                dependency
                for dependency in dependencies
                if dependency.output_field and parameter == (dependency.parameter or dependency.output_field)
            ]
            if len(providers) == 1:
                bind[parameter] = f"{_to_step_id(providers[0].tool)}.{providers[0].output_field}"
            elif providers:
                message = _("could come from any of {tools}. Supply it.").format(
                    tools=", ".join(dependency.tool for dependency in providers)
                )
                problems.append(Problem(("arguments", parameter), message))
            elif parameter in shape.required and parameter not in shape.defaults:
                problems.append(
                    Problem(("arguments", parameter), _("is needed by {tool}. Supply it.").format(tool=name))
                )
        rules = {parameter: f"args[{as_text([parameter])[1:-1]}]" for parameter in supplied}
        steps.append(
            Step(
                id=_to_step_id(name),
                tool=name,
                arguments=rules,
                bind=bind,
                after=[_to_step_id(dependency.tool) for dependency in dependencies],
            )
        )
    problems += [
        Problem(("arguments", name), _("is not a parameter of any tool in the chain."))
        for name in arguments
        if name not in used
    ]
    raise_if_any(problems)
    return Plan(steps=steps[::-1], arguments=arguments, output=f"steps[{as_text([_to_step_id(goal)])[1:-1]}]")


def _to_step_id(tool: str) -> str:
    return re.sub(r"\W", "_", tool)
