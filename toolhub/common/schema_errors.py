"""Finds the schema violations of a value, in bounded time and memory.

By default, jsonschema_rs collects every error of every alternative at every depth, each with a copy of its
subschema. For a recursive `oneOf`, 200 bytes of arguments then use a gigabyte of memory.
"""

import re
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError

from toolhub.common.errors import Path
from toolhub.common.shapes import Schema

# An unanchored pattern with a lookaround is tried at every offset, which takes quadratic time.
MAX_SLOW_PATTERN_INPUT_LENGTH = 2000
_SLOW_PATTERN = re.compile(r"(?!\^).*?(?:\(\?<?[=!]|\\[1-9k])", re.DOTALL)
_PATTERNS_IN_JSON = re.compile(r'"pattern":"((?:[^"\\]|\\.)*+)"')
_PATTERN_OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
# The cost is the schema size in bytes times the value count. Above this limit, only the first error is reported.
_MAX_VALIDATION_COST = 5_000_000
_MAX_ERRORS = 100
_URI = "urn:toolhub:schema"


class _GuardedPattern:
    def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
        self._pattern, self._is_slow = value, bool(_SLOW_PATTERN.match(value))
        self._matches = jsonschema_rs.validator_for({"pattern": value}, pattern_options=_PATTERN_OPTIONS).is_valid

    def validate(self, instance: Any) -> None:
        is_too_long = self._is_slow and isinstance(instance, str) and len(instance) > MAX_SLOW_PATTERN_INPUT_LENGTH
        if is_too_long or not self._matches(instance):
            raise ValueError(self._pattern)


def build_validator_options(schema: Schema) -> dict[str, Any]:
    """A remote `$ref` is never fetched."""
    is_slow = any(map(_SLOW_PATTERN.match, _PATTERNS_IN_JSON.findall(msgspec.json.encode(schema).decode())))
    keywords = {"pattern": _GuardedPattern} if is_slow else {}
    return {"offline": True, "validate_formats": True, "pattern_options": _PATTERN_OPTIONS, "keywords": keywords}


class ErrorFinder:
    """Reports one error for each `anyOf` or `oneOf`.

    `find_alternative_errors` returns the errors of its alternatives.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema_size, options = len(msgspec.json.encode(schema)), build_validator_options(schema)
        registry = jsonschema_rs.Registry([(_URI, schema)])
        get_full_validator = cache(partial(_compile_at, registry, options))

        class Alternatives:
            def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
                self._schema_path, self._count = tuple(schema_path), len(value)

            @cached_property
            def _validators(self) -> list[jsonschema_rs.Validator]:
                return [get_full_validator((*self._schema_path, index)) for index in range(self._count)]

            def validate(self, instance: Any) -> None:
                match_count = sum(validator.is_valid(instance) for validator in self._validators)
                if not match_count or (match_count > 1 and self._schema_path[-1] == "oneOf"):
                    raise ValueError(0 if match_count else self._count)

        keywords = options["keywords"] | dict.fromkeys(("anyOf", "oneOf"), Alternatives)
        self._get_shallow_validator = cache(partial(_compile_at, registry, options | {"keywords": keywords}))

    def find_errors(self, value: Any, subschema_path: Path = ()) -> list[ValidationError]:
        validator = self._get_shallow_validator(subschema_path)
        if (self._schema_size + 1000) * repr(value).count(",") < _MAX_VALIDATION_COST:
            return list(islice(validator.iter_errors(value), _MAX_ERRORS))
        try:
            validator.validate(value)
        except ValidationError as error:
            return [error]
        return []

    def find_alternative_errors(self, error: ValidationError) -> list[list[ValidationError]]:
        """Return the errors of each alternative, or [] if `error` is that several alternatives of a `oneOf` matched."""
        count = int(error.message) if error.message.isdecimal() else 0
        return [self.find_errors(error.instance, (*error.schema_path, index)) for index in range(count)]


def _compile_at(
    registry: jsonschema_rs.Registry, options: dict[str, Any], subschema_path: Path
) -> jsonschema_rs.Validator:
    pointer = "".join("/" + str(segment).replace("~", "~0").replace("/", "~1") for segment in subschema_path)
    return jsonschema_rs.validator_at(_URI, pointer, registry=registry, **options)
