"""Checks a tool's parameters."""

import re
from collections import defaultdict
from collections.abc import Iterator

from django.utils.translation import gettext as _

from toolhub.common.characters import convert_identifier_to_words
from toolhub.common.schemas import format_list
from toolhub.common.shapes import Shape
from toolhub.discovery.lint.findings import Finding, LintTarget

MAX_DEPTH, MAX_REQUIRED = 3, 6
_HAS_A_FORMAT = re.compile(r"\b(?:id|date|time|timestamp|phone|currency|locale|timezone|color|colour|since|until)$")
_HAS_A_RANGE = re.compile(r"\b(?:limit|count|size|amount|quantity|days|depth|timeout|per page|results)$")
_SHOWS_A_FORMAT = re.compile(
    r"\d|such as|e\.g\.|example|\blike\b|format|YYYY|ISO|returned|例如|比如|格式|如", re.IGNORECASE
)
_SHOWS_A_RANGE = re.compile(r"\d|at most|at least|no more than|最多|最少|不超过")


def lint_parameters(tool: LintTarget) -> Iterator[Finding]:
    shape = Shape(tool.parameters)
    names_by_rule: dict[str, list[str]] = defaultdict(list)
    for name, property_shape in shape.properties.items():
        if rule := _find_violated_rule(name, property_shape):
            names_by_rule[rule].append(name)
    messages = {
        "parameter_undescribed": (
            _("No description: {names}."),
            _("Say what each is, and where its value comes from."),
        ),
        "parameter_format": (
            _("No format or example: {names}."),
            _("Add one, as in “such as A-1001” or “YYYY-MM-DD”."),
        ),
        "parameter_range": (_("No range: {names}."), _("Set minimum and maximum in the schema.")),
        "parameter_values": (
            _("The values are codes, and are not explained: {names}."),
            _("Say what each means, as in “1: paid, 2: shipped”."),
        ),
    }
    for rule, names in names_by_rule.items():
        yield Finding(tool.name, rule, messages[rule][0].format(names=format_list(names)), messages[rule][1])
    if _is_deeper(shape, MAX_DEPTH):
        message = _("Its objects nest more than {limit} levels deep.").format(limit=MAX_DEPTH)
        yield Finding(tool.name, "deep_nesting", message, _("Flatten them, as address_city for address.city."))
    if len(shape.required) > MAX_REQUIRED:
        message = _("It requires {count} parameters, and a model may invent those that it lacks.").format(
            count=len(shape.required)
        )
        yield Finding(tool.name, "many_required", message, _("Give some a default, or split the tool."))


def _find_violated_rule(name: str, shape: Shape) -> str:
    keywords, words = {keyword for part in shape.parts for keyword in part}, convert_identifier_to_words(name)
    text = " ".join(str(part.get("description", "")) for part in shape.parts).strip()
    if shape.choices is not None:
        codes = [str(value) for value in shape.choices if re.fullmatch(r"\d+|[A-Za-z]\d*", str(value))]
        return "parameter_values" if len(codes) > 1 and not all(code in text for code in codes) else ""
    if not text:
        return "" if shape.properties or shape.items.properties else "parameter_undescribed"
    types = shape.types - {"null"}
    if types == {"string"} and _HAS_A_FORMAT.search(words):
        return (
            ""
            if keywords & {"format", "pattern", "examples", "example", "default"} or _SHOWS_A_FORMAT.search(text)
            else "parameter_format"
        )
    if types <= {"number", "integer"} and _HAS_A_RANGE.search(words):
        is_bounded = keywords & {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"} or _SHOWS_A_RANGE.search(
            text
        )
        return "" if is_bounded else "parameter_range"
    return ""


def _is_deeper(shape: Shape, levels: int) -> bool:
    fields = shape.properties or shape.items.properties
    return bool(fields) and (levels == 0 or any(_is_deeper(field, levels - 1) for field in fields.values()))
