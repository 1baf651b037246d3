"""The steps of a workflow or a plan, and their dependency order."""

from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal

from msgspec import Meta

from toolhub.common.rules.engine import compile_rule
from toolhub.common.rules.syntax import (
    iter_referenced_fields,
)
from toolhub.common.specs import Name, RuleText, SpecStruct

MAX_STEPS = 50
MAX_CALLS = 500
_ID = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
StepId = Annotated[str, Meta(pattern=f"^{_ID}$")]


class Compensation(SpecStruct, kw_only=True, frozen=True):
    tool: Name
    arguments: dict[str, Any] = {}


class Step(SpecStruct, kw_only=True, frozen=True):
    id: StepId
    tool: Name | None = None
    # An alternative to `tool`. Its value is the step's output.
    condition: RuleText | None = None
    # A string is a rule. Any other value is a literal.
    arguments: dict[str, Any] = {}
    # Maps a parameter to `STEP.FIELD`: the unique value of that field, at any depth of that step's output.
    bind: dict[str, Annotated[str, Meta(pattern=rf"^{_ID}\..+$")]] = {}
    when: RuleText | None = None
    after: list[StepId] = []
    for_each: RuleText | None = None
    max_items: Annotated[int, Meta(ge=1, le=100)] = 20
    on_failure: Literal["stop", "skip", "compensate"] = "stop"
    compensate: Compensation | None = None

    @property
    def max_calls(self) -> int:
        return 0 if self.tool is None else self.max_items if self.for_each else 1

    @property
    def input_steps(self) -> set[str]:
        """The ids of the steps whose outputs this step uses."""
        rules = filter(None, (self.condition, self.when, self.for_each, *self.arguments.values()))
        referenced_steps = {
            name for rule in rules if isinstance(rule, str) for name in find_referenced_fields(rule, "steps")
        }
        return referenced_steps | {binding.partition(".")[0] for binding in self.bind.values()}

    @property
    def needs(self) -> set[str]:
        return self.input_steps | set(self.after)


def sort_steps(steps: list[Step]) -> list[Step]:
    """Return `steps` in topological order. Raise CycleError if they have a cycle."""
    by_id = {step.id: step for step in steps}
    return [by_id[name] for name in TopologicalSorter({step.id: sorted(step.needs) for step in steps}).static_order()]


@lru_cache(maxsize=4096)
def find_referenced_fields(rule: str, variable: str) -> frozenset[str]:
    """Return the fields of `variable` that `rule` reads. An empty string denotes the entire variable."""
    return frozenset(iter_referenced_fields(compile_rule(rule).tree, variable))
