"""Validates the step graph of a saved workflow or a submitted plan."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from graphlib import CycleError
from typing import Any

from django.utils.translation import gettext as _

from registry.graphs import MAX_CALLS, Step, find_referenced_fields, sort_steps
from registry.specs import ToolSpec
from toolhub.common.errors import Path, Problem, format_suggestion
from toolhub.common.rules.lint import build_scope, lint_rule
from toolhub.common.shapes import Shape


@dataclass
class GraphValidator:
    steps: list[Step]
    output: str | None
    parameters: Shape
    # Returns the named tool if the author is permitted to use it.
    find_tool: Callable[[str], ToolSpec | None]
    may_write: bool
    # None for a plan, whose record masks the secret parameters of every tool.
    secrets: Collection[str] | None

    def find_problems(self) -> list[Problem]:
        ids = [step.id for step in self.steps]
        problems = [
            problem.add_path_prefix("steps", index)
            for index, step in enumerate(self.steps)
            for problem in self._validate_step(step, is_duplicate=step.id in ids[:index])
        ]
        problems += self._validate_rule(self.output, ("output",))
        if sum(step.max_calls for step in self.steps) > MAX_CALLS:
            problems.append(Problem(("steps",), _("could make more than {limit} calls.").format(limit=MAX_CALLS)))
        return problems or self._find_cycles()

    def _find_cycles(self) -> list[Problem]:
        try:
            sort_steps(self.steps)
        except CycleError as error:
            return [Problem(("steps",), _("wait for each other: {circle}.").format(circle=" → ".join(error.args[1])))]
        return []

    def _validate_step(self, step: Step, *, is_duplicate: bool) -> Iterator[Problem]:
        if is_duplicate:
            yield Problem(("id",), _("is used by another step."))
        if (step.tool is None) == (step.condition is None):
            yield Problem((), _("must have either a tool or a condition."))
        elif step.condition and (step.arguments or step.bind or step.for_each or step.compensate):
            yield Problem(("condition",), _("takes no arguments, loop or compensation."))
        for name in ("when", "condition", "for_each"):
            yield from self._validate_rule(getattr(step, name), (name,), condition=name != "for_each")
        if step.for_each and not self._validate_rule(step.for_each, ()):
            yield from self._validate_secret_usage(step.for_each, ("for_each",), is_secret=False)
        yield from self._validate_step_names(step.after, ("after",))
        yield from self._validate_step_names([binding.partition(".")[0] for binding in step.bind.values()], ("bind",))
        item = ("item",) if step.for_each else ()
        if step.tool:
            yield from self._validate_call(step.tool, step.arguments, step.bind, item)
        if compensation := step.compensate:
            yield from (
                problem.add_path_prefix("compensate")
                for problem in self._validate_call(compensation.tool, compensation.arguments, (), (*item, "result"))
            )

    def _validate_call(
        self, name: str, arguments: dict[str, Any], bound: Collection[str], variables: tuple[str, ...]
    ) -> Iterator[Problem]:
        tool = self.find_tool(name)
        if tool is None:
            yield Problem(("tool",), _("There is no tool named “{name}” that you can use.").format(name=name))
            return
        if tool.steps:
            yield Problem(("tool",), _("is a workflow, and one cannot call another."))
        if tool.writes and not self.may_write:
            yield Problem(("tool",), _("changes something, so this cannot be read-only."))
        shape = Shape(tool.parameters)
        # A hidden parameter must not be revealed to a plan's author, so a plan's arguments are validated at run time.
        for parameter in (*arguments, *bound) if self.secrets is not None else ():
            if parameter not in shape.properties and not shape.is_extra_field_allowed(parameter):
                message = _("“{name}” is not one of the tool's parameters.").format(name=parameter)
                yield Problem(("arguments", parameter), message + format_suggestion(parameter, shape.properties))
        for parameter, rule in arguments.items():
            if isinstance(rule, str):
                path = ("arguments", parameter)
                yield from self._validate_rule(rule, path, *variables) or self._validate_secret_usage(
                    rule, path, parameter in tool.secret_parameters
                )

    def _validate_rule(self, rule: str | None, path: Path, *variables: str, condition: bool = False) -> list[Problem]:
        if rule is None:
            return []
        if len(rule) > 4000:
            return [Problem(path, _("is too long: the most is {limit} characters.").format(limit=4000))]
        findings = lint_rule(rule, build_scope(self.parameters, "steps", *variables), condition=condition)
        return [Problem(path, finding.message) for finding in findings] or self._validate_step_names(
            find_referenced_fields(rule, "steps"), path
        )

    def _validate_step_names(self, names: Collection[str], path: Path) -> list[Problem]:
        ids = [step.id for step in self.steps]
        unknown = _("“{name}” is not a step.")
        return [
            Problem(
                path,
                unknown.format(name=name) + format_suggestion(name, ids)
                if name
                else _("must name a step, as in steps.order."),
            )
            for name in sorted(set(names) - set(ids))
        ]

    def _validate_secret_usage(self, rule: str, path: Path, is_secret: bool) -> list[Problem]:
        """A value must be masked in the records of both the workflow and the step, or in neither."""
        referenced_fields = find_referenced_fields(rule, "args")
        if self.secrets is None or not referenced_fields:
            return []
        if is_secret and not referenced_fields <= set(self.secrets):
            return [Problem(path, _("is secret, so what it reads must be among this workflow's secret_parameters."))]
        if not is_secret and self.secrets and ("" in referenced_fields or referenced_fields.intersection(self.secrets)):
            return [Problem(path, _("reads a secret parameter, and is not one of its own tool's."))]
        return []
