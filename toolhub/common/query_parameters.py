"""Rejects query parameters that would be ignored, since an ignored filter returns more than was requested."""

from collections import Counter
from collections.abc import Collection, Iterable

from django.utils.translation import gettext as _

from toolhub.common.errors import Problem, format_suggestion, raise_if_any
from toolhub.common.strict_json import escape_unstorable

_MAX_PROBLEMS = 20


def check_parameter_names(names: Iterable[str], known_names: Collection[str]) -> None:
    """`names` has an item for each occurrence. Raises Invalid for each name that is unknown or repeated."""
    problems = []
    for name, count in Counter(names).items():
        if name not in known_names:
            problems.append(Problem((escape_unstorable(name[:64]),), _describe_unknown_name(name, known_names)))
        elif count > 1:
            problems.append(Problem((name,), _("is given more than once. Keep one.")))
        if len(problems) == _MAX_PROBLEMS:
            break
    raise_if_any(problems)


def _describe_unknown_name(name: str, known_names: Collection[str]) -> str:
    if not known_names:
        return _("is not a valid parameter. This route takes no query parameters.")
    message = _("is not a valid parameter.{hint} The valid ones are: {names}.")
    return message.format(hint=format_suggestion(name, known_names), names=", ".join(known_names))
