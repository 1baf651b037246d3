"""A spec is the declarative form of one configuration object. YAML files, the API and the console all produce specs."""

from functools import cache
from typing import Annotated, Any, Self

import msgspec
from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.exact_json import to_builtins
from toolhub.common.schemas import Validator
from toolhub.common.strict_json import find_violation

NAME_PATTERN = r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$"
MAX_SPEC_DEPTH = 64

Name = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000_000)]
Label = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
ShortText = Annotated[str, msgspec.Meta(max_length=2000)]
RuleText = Annotated[str, msgspec.Meta(min_length=1, max_length=4000)]


class SpecStruct(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    @classmethod
    def parse(cls, document: Any) -> Self:
        """Validate and convert user input. Raise Invalid with the path of every problem."""
        if violation := find_violation(document, max_depth=MAX_SPEC_DEPTH):
            raise Invalid(violation)
        raise_if_any(map(_explain_name_pattern, _get_validator(cls).find_problems(document)))
        return cls.load(document)

    @classmethod
    def load(cls, document: Any) -> Self:
        """Convert a `document` that `parse` has already validated."""
        return msgspec.convert(document, cls, strict=False)

    def to_document(self) -> dict[str, Any]:
        document: dict[str, Any] = to_builtins(self)
        return document


class Spec(SpecStruct, kw_only=True, frozen=True):
    name: Name

    def list_references(self) -> list[str]:
        """Return the referenced objects as `kind:name`. An object cannot be deleted while it is referenced."""
        return []


@cache
def _get_validator(struct_type: type[SpecStruct]) -> Validator:
    return Validator(msgspec.json.schema(struct_type))


def _explain_name_pattern(problem: Problem) -> Problem:
    if NAME_PATTERN not in problem.message:
        return problem
    return Problem(problem.path, _("must be up to 64 letters, digits, “_” or “-”, and start with a letter or “_”."))
