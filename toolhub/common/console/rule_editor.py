"""Answers the rule editor's script, which posts the whole unsaved form."""

from collections.abc import Iterator
from typing import Any

from toolhub.common.console.fields import RuleField
from toolhub.common.console.forms import DocumentForm
from toolhub.common.rules.editing import find_diagnostics, list_completions

# The limit of `RuleText`. Saving reports a longer rule.
_MAX_RULE_CHARACTERS = 4000


def build_diagnostics(root: DocumentForm) -> dict[str, list[dict[str, Any]]]:
    """Return the diagnostics by field name. `start` and `end` are offsets in code points."""
    return {
        form.add_prefix(name): diagnostics
        for form, name, field in _iter_rule_fields(root)
        if (diagnostics := list(_iter_diagnostics(root, form, name, field)))
    }


def build_completions(root: DocumentForm, html_name: str, prefix: str) -> list[dict[str, str]]:
    """`prefix` is the text of the field `html_name` before the cursor."""
    prefix = prefix.replace("\r\n", "\n")
    return [
        completion._asdict()
        for form, name, field in _iter_rule_fields(root)
        if form.add_prefix(name) == html_name
        for offset, text in field.iter_expressions(prefix)
        if offset + len(text) == len(prefix) and len(text) <= _MAX_RULE_CHARACTERS
        for completion in list_completions(text, form.build_rule_scope(name, root))
    ]


def _iter_rule_fields(root: DocumentForm) -> Iterator[tuple[DocumentForm, str, RuleField]]:
    for form in (root, *(row for rows in root.rows.values() for row in rows if not row["DELETE"].data)):
        yield from ((form, name, field) for name, field in form.fields.items() if isinstance(field, RuleField))


def _iter_diagnostics(root: DocumentForm, form: DocumentForm, name: str, field: RuleField) -> Iterator[dict[str, Any]]:
    for offset, text in field.iter_expressions((form[name].data or "").replace("\r\n", "\n")):
        if not text.strip() or len(text) > _MAX_RULE_CHARACTERS:
            continue
        for diagnostic in find_diagnostics(text, form.build_rule_scope(name, root), is_condition=field.is_condition):
            start, end = diagnostic.span or (len(text) - len(text.lstrip()), len(text.rstrip()))
            yield {"message": diagnostic.message, "start": offset + start, "end": offset + end}
