"""Forms that edit a spec's document. A field named `http__path` maps to the key `path` under `http`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.http import QueryDict
from django.utils.text import capfirst

from toolhub.common.console.fields import RuleField, SelectField
from toolhub.common.errors import Invalid, Problem, ToolhubError
from toolhub.common.permissions import Permissions
from toolhub.common.rules.editing import RuleScope

_EMPTY_VALUES: tuple[Any, ...] = (None, "", [], {})


class DocumentForm(forms.Form):
    # The form class for one row of each key whose value is a list of objects.
    row_forms: ClassVar[Mapping[str, type[DocumentForm]]] = {}

    def __init__(
        self,
        data: QueryDict | None = None,
        *,
        permissions: Permissions,
        initial: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.permissions, self.initial_document = permissions, initial or {}
        super().__init__(data, initial=self.flatten_document(self.initial_document), **options)
        for field in self.fields.values():
            if isinstance(field, SelectField) and field.load_choices:
                field.choices = partial(field.load_choices, permissions)
        self._submitted_rows: dict[str, list[Any]] = {}
        self.rows = {
            name: forms.formset_factory(form, extra=0, can_delete=True, max_num=2000)(
                data,
                initial=None if data is not None else self.get_initial_rows(name),
                prefix=self.add_prefix(name),
                form_kwargs={"permissions": permissions},
            )
            for name, form in self.row_forms.items()
        }

    def flatten_document(self, document: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name in self.base_fields:
            value: Any = document
            for key in name.split("__"):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                values[name] = value
        return values

    def get_initial_rows(self, name: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.initial_document.get(name, [])
        return rows

    def is_valid(self) -> bool:
        return all([super().is_valid(), *(rows.is_valid() for rows in self.rows.values())])

    def build_document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name in self.base_fields:
            if (value := self.cleaned_data.get(name)) not in _EMPTY_VALUES:
                *parents, key = name.split("__")
                target = document
                for parent in parents:
                    target = target.setdefault(parent, {})
                target[key] = value
        return document | {name: [row.build_document() for row in self.get_submitted_rows(name)] for name in self.rows}

    def get_submitted_rows(self, name: str) -> list[Any]:
        # Cached, because adding a problem makes a row invalid, which must not shift the index of the next problem.
        if name not in self._submitted_rows:
            self._submitted_rows[name] = [
                row
                for row in self.rows[name]
                if row.is_valid() and row.has_changed() and not row.cleaned_data.get("DELETE")
            ]
        return self._submitted_rows[name]

    @classmethod
    def has_rule_fields(cls) -> bool:
        has_own = any(isinstance(field, RuleField) for field in cls.base_fields.values())
        return has_own or any(form.has_rule_fields() for form in cls.row_forms.values())

    def build_rule_scope(self, name: str, root: Any) -> RuleScope:
        """Return what the rule in the field `name` can read. `root` is the page's form, which may be invalid."""
        raise NotImplementedError

    def get_valid_value(self, name: str) -> Any:
        """Return the cleaned value of the field `name`, or None if it is invalid."""
        return None if name in self.errors else self.cleaned_data.get(name)

    def add_error_problems(self, error: ToolhubError) -> None:
        for problem in error.problems if isinstance(error, Invalid) else [Problem((), str(error))]:
            self.add_problem(problem)

    def add_problem(self, problem: Problem) -> None:
        """Attach `problem` to the field that its path refers to."""
        path = problem.path
        if len(path) > 1 and isinstance(path[0], str) and path[0] in self.rows and isinstance(path[1], int):
            self.get_submitted_rows(path[0])[path[1]].add_problem(Problem(path[2:], problem.message))
            return
        for name, prefix_length in self._find_matching_fields(problem):
            relative_problem = Problem(
                tuple(segment for segment in path[prefix_length:] if isinstance(segment, str)), problem.message
            )
            self._append_error(
                name,
                f"{relative_problem.location} {relative_problem.message}"
                if relative_problem.path
                else self._add_label_prefix(name, relative_problem.message),
            )
            return
        self._append_error(NON_FIELD_ERRORS, str(problem))

    def _find_matching_fields(self, problem: Problem) -> Iterator[tuple[str, int]]:
        for prefix_length in range(len(problem.path), 0, -1):
            name = "__".join(map(str, problem.path[:prefix_length]))
            yield from (
                (field, prefix_length) for field in self.fields if field == name or field.startswith(f"{name}__")
            )

    def _add_label_prefix(self, name: str, message: str) -> str:
        needs_label = message[:1].islower() and not message.startswith(("args", "subject", "agent", "result", "lookup"))
        return f"{capfirst(self.fields[name].label)} {message}" if needs_label else message

    def _append_error(self, name: str, message: str) -> None:
        # `add_error` would remove the field's value from `cleaned_data`, and so from the document.
        self.errors.setdefault(name, self.error_class()).append(message)
