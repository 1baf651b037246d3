"""Validates values against a JSON Schema. Messages are built from the keyword and never quote the value, which may be
secret.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import jsonschema_rs
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.errors import Invalid, Path, Problem, format_suggestion
from toolhub.common.exact_json import encode_json
from toolhub.common.schema_errors import MAX_SLOW_PATTERN_INPUT_LENGTH, ErrorFinder, build_validator_options
from toolhub.common.shapes import ALL_TYPES, ANY, Schema, Shape

MAX_PROBLEMS = 20
_MAX_LISTED_ITEMS = 30
_MAX_CHOICES_COMPARED = 1000

_TYPE_NAMES = {
    "string": gettext_lazy("a string"),
    "integer": gettext_lazy("an integer"),
    "number": gettext_lazy("a number"),
    "boolean": gettext_lazy("true or false"),
    "object": gettext_lazy("an object"),
    "array": gettext_lazy("a list"),
    "null": gettext_lazy("null"),
}
_CONSTRAINT_MESSAGES = {
    "const": gettext_lazy("must be {limit}."),
    "exclusiveMaximum": gettext_lazy("must be below {limit}."),
    "exclusiveMinimum": gettext_lazy("must be above {limit}."),
    "format": gettext_lazy("must have the format {limit}."),
    "maximum": gettext_lazy("must be at most {limit}."),
    "maxItems": gettext_lazy("has too many items: the most is {limit}."),
    "maxLength": gettext_lazy("is too long: the most is {limit} characters."),
    "maxProperties": gettext_lazy("has too many fields: the most is {limit}."),
    "minimum": gettext_lazy("must be at least {limit}."),
    "minItems": gettext_lazy("has too few items: the least is {limit}."),
    "minLength": gettext_lazy("is too short: the least is {limit} characters."),
    "minProperties": gettext_lazy("has too few fields: the least is {limit}."),
    "multipleOf": gettext_lazy("must be a multiple of {limit}."),
    "pattern": gettext_lazy("must match the pattern {limit}."),
}


class Validator:
    def __init__(self, schema: Schema) -> None:
        """Raise Invalid if `schema` is not a valid JSON Schema."""
        try:
            self.is_valid = jsonschema_rs.validator_for(schema, **build_validator_options(schema)).is_valid
        except jsonschema_rs.ValidationError as error:
            raise Invalid(_build_schema_problem(error)) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise Invalid(Problem((), _("is not a usable JSON Schema: {why}").format(why=error))) from None
        self.shape = Shape(schema)

    def find_problems(self, value: Any) -> list[Problem]:
        if self.is_valid(value):
            return []
        problems: list[Problem] = []
        # A subschema with its own `$id` may not be resolvable by its path, and an alternative may refer to itself.
        with suppress(ValueError, RecursionError, jsonschema_rs.ReferencingError):
            problems += islice(self._explain_errors(self._finder.find_errors(value), ()), MAX_PROBLEMS)
        return problems or [Problem((), _("They do not fit the schema."))]

    @cached_property
    def _finder(self) -> ErrorFinder:
        return ErrorFinder(self.shape.schema)

    def _explain_errors(self, errors: Iterable[jsonschema_rs.ValidationError], base_path: Path) -> Iterator[Problem]:
        for error in errors:
            yield from self._explain_error(error, (*base_path, *error.instance_path))

    def _explain_error(self, error: jsonschema_rs.ValidationError, path: Path) -> Iterator[Problem]:
        keyword, detail = error.kind.name, error.kind.value
        if keyword == "required":
            yield Problem((*path, detail), _("is required."))
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            yield from (
                build_unknown_field_problem((*path, name), self._get_shape_at(path).properties) for name in detail
            )
        elif keyword == "type":
            yield Problem(path, _("must be {types}.").format(types=describe_types(detail)))
        elif keyword == "enum":
            may_hint = isinstance(error.instance, str) and len(detail) <= _MAX_CHOICES_COMPARED
            hint = format_suggestion(str(error.instance), map(str, detail)) if may_hint else ""
            yield Problem(path, _("must be one of {values}.").format(values=format_list(map(_as_json, detail))) + hint)
        elif keyword == "minLength" and detail == 1:
            yield Problem(path, _("must not be empty."))
        elif keyword == "uniqueItems":
            yield Problem(path, _("must not hold the same item twice."))
        elif keyword == "pattern" and _is_pattern_limit_exceeded(error):
            yield Problem(path, _("is too long to be checked against its pattern."))
        elif keyword in _CONSTRAINT_MESSAGES:
            yield Problem(
                path, _CONSTRAINT_MESSAGES[keyword].format(limit=detail if keyword == "pattern" else _as_json(detail))
            )
        elif keyword in ("anyOf", "oneOf") and (alternative_errors := self._finder.find_alternative_errors(error)):
            yield from self._explain_alternatives(path, alternative_errors)
        else:
            yield Problem(path, _("does not satisfy the schema's “{keyword}”.").format(keyword=keyword))

    def _explain_alternatives(
        self, path: Path, alternative_errors: list[list[jsonschema_rs.ValidationError]]
    ) -> Iterator[Problem]:
        """Report the closest alternative, ignoring alternatives whose type does not match the value."""
        same_type = [
            errors
            for errors in alternative_errors
            if not any(e.kind.name == "type" and not e.instance_path for e in errors)
        ]
        if same_type:
            yield from self._explain_errors(min(same_type, key=_compute_distance), path)
        else:
            types = {
                name for errors in alternative_errors for e in errors if e.kind.name == "type" for name in e.kind.value
            }
            yield Problem(path, _("must be {types}.").format(types=describe_types(types)))

    def _get_shape_at(self, path: Path) -> Shape:
        shape = self.shape
        for segment in path:
            shape = shape.items if isinstance(segment, int) else shape.properties.get(segment, ANY)
        return shape


def build_unknown_field_problem(path: Path, known_names: Iterable[str]) -> Problem:
    known_names = list(known_names)
    hint = format_suggestion(str(path[-1]), known_names)
    if not hint:
        hint = " " + (
            _("The known ones are: {names}.").format(names=format_list(known_names))
            if known_names
            else _("Leave it out.")
        )
    return Problem((*path[:-1], str(path[-1])[:64]), _("is not a known field.") + hint)


def describe_types(types: Iterable[str]) -> str:
    names = set(types)
    if "number" in names:
        names.discard("integer")
    return _(" or ").join(str(label) for name, label in _TYPE_NAMES.items() if name in names)


def format_list(items: Iterable[str]) -> str:
    visible_items = list(islice(items, _MAX_LISTED_ITEMS + 1))
    return ", ".join(visible_items[:_MAX_LISTED_ITEMS]) + (", …" if len(visible_items) > _MAX_LISTED_ITEMS else "")


def _compute_distance(errors: list[jsonschema_rs.ValidationError]) -> tuple[int, int]:
    """Rank an alternative by its error count, and break ties in favor of the deeper first error."""
    return len(errors), -len(errors[0].instance_path) if errors else 0


def _is_pattern_limit_exceeded(error: jsonschema_rs.ValidationError) -> bool:
    is_guarded = isinstance(error.kind, error.kind.Custom) and len(str(error.instance)) > MAX_SLOW_PATTERN_INPUT_LENGTH
    return is_guarded or isinstance(error.kind, error.kind.BacktrackLimitExceeded)


def _as_json(value: Any) -> str:
    return encode_json(value).decode()


def _build_schema_problem(error: jsonschema_rs.ValidationError) -> Problem:
    path = tuple(error.instance_path)
    if path[-1:] == ("type",) and isinstance(error.instance, str):
        message = _("must be one of {values}.").format(values=format_list(sorted(ALL_TYPES)))
        return Problem(path, message + format_suggestion(error.instance, ALL_TYPES))
    if path[-1:] == ("required",) and isinstance(error.instance, bool):
        return Problem(path, _("must be a list of names, written beside “properties”."))
    return Problem(path, _("is not valid in a JSON Schema: {why}").format(why=error.message))
