"""Validates a management request's query against the parameters that its operation declares."""

import re
from collections.abc import Callable
from typing import Any

from django.http import QueryDict
from django.utils.translation import gettext as _
from django_filters import BooleanFilter

from toolhub.common.errors import Problem, raise_if_any
from toolhub.common.query_parameters import check_parameter_names

# Returns the error message for a value, or None if it is valid.
ValueCheck = Callable[[str], str | None]
_BOOLEANS = ("true", "false", "1", "0")


def check_query(view: Any, query: QueryDict) -> None:
    checks = _collect_checks(view)
    check_parameter_names((name for name, values in query.lists() for _value in values), checks)
    raise_if_any(Problem((name,), message) for name, [value] in query.lists() if (message := checks[name](value)))


def _collect_checks(view: Any) -> dict[str, ValueCheck]:
    checks: dict[str, ValueCheck] = {}
    if view.action in view.filtered_actions and (filterset_class := getattr(view, "filterset_class", None)):
        for name, declared in filterset_class.base_filters.items():
            # django-filter validates the other kinds, but reads an invalid boolean as no filter.
            checks[name] = _require_choice(_BOOLEANS) if isinstance(declared, BooleanFilter) else _require_text
    if view.action in view.paginated_actions and view.paginator:
        # An empty cursor is the first page.
        checks |= {"cursor": lambda _value: None, "limit": _require_positive_integer}
    for parameter in _get_declared_parameters(view):
        choices = _BOOLEANS if parameter.type is bool else parameter.enum
        checks[parameter.name] = _require_choice(tuple(choices)) if choices else _require_text
    return checks


def _get_declared_parameters(view: Any) -> list[Any]:
    """Return the query parameters passed to `extend_schema`, which stores them in a schema class on the handler."""
    schema_class = getattr(getattr(view, view.action), "kwargs", {}).get("schema")
    if schema_class is None:
        return []
    schema = schema_class()
    schema.view, schema.method = view, view.request.method
    return [parameter for parameter in schema.get_override_parameters() if parameter.location == "query"]


def _require_text(value: str) -> str | None:
    return None if value.strip() else _("must not be empty.")


def _require_positive_integer(value: str) -> str | None:
    return None if re.fullmatch("0*[1-9][0-9]{0,17}", value) else _("must be a positive integer.")


def _require_choice(choices: tuple[str, ...]) -> ValueCheck:
    message = _("must be one of {values}.").format(values=", ".join(choices))
    return lambda value: None if value.lower() in choices else message
