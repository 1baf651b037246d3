"""Derives each step's state and the due calls from the records of a run's calls. It does no I/O."""

import re
from typing import Any, Literal, NamedTuple

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.records import Error
from registry.graphs import Step, sort_steps
from toolhub.common.rules.engine import RuleError, RuleVariables, compile_rule
from toolhub.common.templating import as_text
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.pipeline.steps.dependencies import iter_field_values
from toolhub.execution.pipeline.steps.rule_lookups import escape_nul, restore_nul

StepState = Literal["not_run", "running", "waiting", "done", "skipped", "failed", "undone"]
UNDO = "undo:"


class StepCall(NamedTuple):
    """A call to make for a step. Its label is stable when the run's progress is recomputed."""

    label: str
    tool: str
    arguments: dict[str, Any]
    item: Any = None


def is_waiting(record: AuditRecord) -> bool:
    return record.metadata.status == "pending" or record.metadata.error_code == ErrorCode.OUTCOME_UNKNOWN


def has_succeeded(record: AuditRecord | None) -> bool:
    return record is not None and record.metadata.status in ("success", "empty")


def evaluate_arguments(rules: dict[str, Any], variables: RuleVariables) -> dict[str, Any]:
    """Evaluate the argument `rules`. A rule that evaluates to null omits its parameter."""
    values = {name: evaluate_rule(rule, variables) if isinstance(rule, str) else rule for name, rule in rules.items()}
    return {name: value for name, value in values.items() if value is not None or rules[name] is None}


def evaluate_rule(rule: str, variables: RuleVariables) -> Any:
    try:
        return restore_nul(compile_rule(rule).evaluate_value(variables))
    except TypeError, ValueError, OverflowError:
        raise RuleError(_("It gave a value that JSON cannot hold.")) from None


class RunProgress:
    def __init__(self, steps: list[Step], variables: RuleVariables, records: dict[str, AuditRecord]) -> None:
        self.steps, self.records = sort_steps(steps), records
        self.outputs: dict[str, Any] = {}
        self.states: dict[str, StepState] = {step.id: "not_run" for step in self.steps}
        self.errors: dict[str, Error] = {}
        self.step_calls: dict[str, list[StepCall]] = {}
        self.uncompensated_labels: list[str] = []
        self._variables = variables

    @property
    def failures(self) -> list[Step]:
        """The failed steps. Those that were cancelled because another failed come last."""
        failed = (step for step in self.steps if self.states[step.id] == "failed")
        return sorted(failed, key=lambda step: self.errors[step.id].code == ErrorCode.CANCELLED)

    @property
    def waiting(self) -> list[AuditRecord]:
        return [record for record in self.records.values() if is_waiting(record)]

    def build_variables(self, names: set[str] | frozenset[str]) -> RuleVariables:
        return {**self._variables, "steps": escape_nul({n: self.outputs[n] for n in names if n in self.outputs})}

    def compute_due_calls(self) -> list[StepCall]:
        for step in self.steps:
            is_open = self.states[step.id] in ("not_run", "running", "waiting")
            if (
                is_open
                and step.id not in self.step_calls
                and all(self.states[name] in ("done", "skipped") for name in step.needs)
            ):
                self._evaluate_step(step)
            if is_open and step.id in self.step_calls:
                self._collect_results(step)
        due_calls = (
            step_call
            for step_calls in self.step_calls.values()
            for step_call in step_calls
            if step_call.label not in self.records
        )
        return [] if self.failures else list(due_calls)

    def get_next_compensation(self) -> StepCall | None:
        """Return the next compensation, latest call first. A failed compensation does not block the others."""
        if not any(
            s.on_failure == "compensate" and self.errors[s.id].code != ErrorCode.CANCELLED for s in self.failures
        ):
            return None
        done = [
            (step, step_call)
            for step in self.steps
            for step_call in self.step_calls.get(step.id, ())
            if step.compensate and has_succeeded(self.records.get(step_call.label))
        ]
        self.uncompensated_labels = []
        for step, step_call in sorted(done, key=lambda pair: self.records[pair[1].label].metadata.at, reverse=True):
            if UNDO + step_call.label not in self.records and (
                compensation := self._build_compensation(step, step_call)
            ):
                return compensation
            if not has_succeeded(self.records.get(UNDO + step_call.label)):
                self.uncompensated_labels.append(step_call.label)
        for step, _step_call in done:
            if self.states[step.id] == "done" and all(
                o.label not in self.uncompensated_labels for o in self.step_calls[step.id]
            ):
                self.states[step.id] = "undone"
        return None

    @property
    def effective_records(self) -> dict[str, AuditRecord]:
        """The records of the calls that succeeded and were not compensated."""
        return {
            label: record
            for label, record in self.records.items()
            if has_succeeded(record)
            and not label.startswith(UNDO)
            and not has_succeeded(self.records.get(UNDO + label))
        }

    @property
    def inheritable_records(self) -> dict[str, AuditRecord]:
        """The records that a resumed run inherits.

        They include skipped failures, because later steps branched on them.
        """
        skippable_steps = {step.id for step in self.steps if step.on_failure == "skip"}
        ended = {
            label: record for label, record in self.records.items() if record.metadata.error_code != ErrorCode.CANCELLED
        }
        return {
            label: record for label, record in ended.items() if label.partition("#")[0] in skippable_steps
        } | self.effective_records

    def _build_compensation(self, step: Step, step_call: StepCall) -> StepCall | None:
        assert step.compensate is not None
        try:
            call_variables = {"item": step_call.item, "result": escape_nul(self.records[step_call.label].payload.data)}
            arguments = evaluate_arguments(
                step.compensate.arguments, self.build_variables(set(self.outputs)) | call_variables
            )
        except RuleError:
            return None
        return StepCall(UNDO + step_call.label, step.compensate.tool, arguments)

    def _evaluate_step(self, step: Step) -> None:
        try:
            variables = self.build_variables(step.input_steps)
            if step.when and not compile_rule(step.when).evaluate_condition(variables):
                self.states[step.id] = "skipped"
            elif step.condition:
                self.outputs[step.id], self.states[step.id] = (
                    compile_rule(step.condition).evaluate_condition(variables),
                    "done",
                )
            else:
                self.step_calls[step.id] = self._build_step_calls(step, variables)
        except RuleError as error:
            if (step.input_steps - self.outputs.keys()).intersection(re.findall(r"\w+", str(error))):
                # The step is on a branch that was not taken.
                self.states[step.id] = "skipped"
            else:
                self._fail_step(step, Error(ErrorCode.INVALID_ARGUMENTS.value, str(error)))

    def _build_step_calls(self, step: Step, variables: RuleVariables) -> list[StepCall]:
        tool, bound = (
            step.tool or "",
            {name: self._resolve_binding(name, field_path) for name, field_path in step.bind.items()},
        )
        if not step.for_each:
            return [StepCall(step.id, tool, bound | evaluate_arguments(step.arguments, variables))]
        items = evaluate_rule(step.for_each, variables)
        if not isinstance(items, list) or len(items) > step.max_items:
            raise RuleError(_("for_each must give a list of at most {limit} items.").format(limit=step.max_items))
        return [
            StepCall(
                f"{step.id}#{index}", tool, bound | evaluate_arguments(step.arguments, variables | {"item": item}), item
            )
            for index, item in enumerate(items)
        ]

    def _resolve_binding(self, parameter: str, field_path: str) -> Any:
        name, _dot, field = field_path.partition(".")
        values = {as_text(value): value for value in iter_field_values(field, self.outputs.get(name))}
        if len(values) != 1:
            message = _("{step} gave {count} values of {field}, where one is needed. Supply “{parameter}” yourself.")
            value_list = f" ({', '.join(list(values)[:10])[:500]})" if values else ""
            raise RuleError(message.format(step=name, count=len(values), field=field + value_list, parameter=parameter))
        return values.popitem()[1]

    def _collect_results(self, step: Step) -> None:
        records = [self.records.get(step_call.label) for step_call in self.step_calls[step.id]]
        existing_records = [record for record in records if record]
        error = next(
            (record.payload.error for record in existing_records if record.payload.error and not is_waiting(record)),
            None,
        )
        if error and (step.on_failure != "skip" or not step.for_each):
            self._fail_step(step, error)
        elif any(map(is_waiting, existing_records)):
            self.states[step.id] = "waiting"
        elif len(existing_records) < len(records):
            self.states[step.id] = "running" if existing_records else "not_run"
        else:
            results = [record.payload.data if has_succeeded(record) else None for record in existing_records]
            self.outputs[step.id], self.states[step.id] = results if step.for_each else results[0], "done"
            self.errors |= {step.id: error} if error else {}

    def _fail_step(self, step: Step, error: Error) -> None:
        self.errors[step.id], self.states[step.id] = error, "skipped" if step.on_failure == "skip" else "failed"
