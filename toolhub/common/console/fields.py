"""Form fields whose cleaned values are parts of a spec. They only parse; the spec validates."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_stubs_ext import StrOrPromise

from toolhub.common import strict_json
from toolhub.common.documents import Document, UnreadableDocument, to_yaml
from toolhub.common.exact_json import encode_json
from toolhub.common.permissions import Permissions

# Represents a line break within an item, in fields that have one item per line.
_NEWLINE_MARKER = "↵"


class TextField(forms.CharField):
    def __init__(
        self,
        label: StrOrPromise,
        help_text: StrOrPromise = "",
        *,
        example: StrOrPromise = "",
        lines: int = 1,
        code: bool = False,
        suggest: Callable[[Permissions], Iterable[str]] | None = None,
    ) -> None:
        attributes = {"placeholder": example, "autocomplete": "off"}
        if code:
            attributes |= {"class": "code", "spellcheck": "false"}
        widget = forms.Textarea({**attributes, "rows": str(lines)}) if lines > 1 else forms.TextInput(attributes)
        super().__init__(label=label, help_text=help_text, required=False, widget=widget)
        self.suggest = suggest

    def to_python(self, value: Any) -> Any:
        return self.parse_text((super().to_python(value) or "").replace("\r\n", "\n"))

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self.format_value(value)

    def parse_text(self, text: str) -> Any:
        return text

    def format_value(self, value: Any) -> str:
        return str(value)


class RuleField(TextField):
    """A CEL rule. With `has_builder`, a form next to the field generates common conditions."""

    # How the rule editor highlights the text.
    syntax = "rule"

    def __init__(
        self,
        label: StrOrPromise,
        help_text: StrOrPromise = "",
        *,
        example: StrOrPromise = "",
        has_builder: bool = False,
        is_condition: bool = True,
    ) -> None:
        super().__init__(label, help_text, example=example, lines=2, code=True)
        self.has_builder, self.is_condition = has_builder, is_condition

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {"data-rule": self.syntax}

    def iter_expressions(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the offset and the text of each CEL expression in `text`."""
        yield 0, text


class NumberField(TextField):
    def parse_text(self, text: str) -> Any:
        if not text:
            return None
        try:
            return strict_json.loads(text)
        except ValueError:
            raise forms.ValidationError(_("Write a plain number, such as 1500 or 0.25.")) from None


class CommaSeparatedField(TextField):
    """A comma-separated list. An item that contains a comma is enclosed in double quotes."""

    def widget_attrs(self, widget: forms.Widget) -> dict[str, Any]:
        return {"data-words": ""}

    def parse_text(self, text: str) -> list[str]:
        return [
            item.strip()
            for row in csv.reader([text.replace("\n", ",")], skipinitialspace=True)
            for item in row
            if item.strip()
        ]

    def format_value(self, value: list[str]) -> str:
        return ", ".join(_quote_csv_cell(item) for item in value)


class LineListField(TextField):
    def parse_text(self, text: str) -> list[str]:
        return [line.strip().replace(_NEWLINE_MARKER, "\n") for line in text.split("\n") if line.strip()]

    def format_value(self, value: list[str]) -> str:
        return "\n".join(item.replace("\n", _NEWLINE_MARKER) for item in value)


class KeyValueField(TextField):
    """A mapping, with one `name: value` on each line."""

    def parse_text(self, text: str) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for line_number, line in enumerate(text.split("\n"), 1):
            name, colon, value = (part.strip() for part in line.partition(": " if ": " in line else ":"))
            if line.strip() and (not colon or not name or name in pairs):
                raise forms.ValidationError(
                    _("Line {number} must read “name: value”, with a name of its own.").format(number=line_number)
                )
            if name:
                pairs[name] = value.replace(_NEWLINE_MARKER, "\n")
        return pairs

    def format_value(self, value: dict[str, str]) -> str:
        return "\n".join(f"{name}: {item}".replace("\n", _NEWLINE_MARKER) for name, item in value.items())


class RuleMappingField(KeyValueField, RuleField):
    """A mapping, with one `name: rule` on each line."""

    syntax = "mapping"

    def __init__(self, label: StrOrPromise, help_text: StrOrPromise = "", *, example: str = "") -> None:
        super().__init__(label, help_text, example=example, is_condition=False)

    def iter_expressions(self, text: str) -> Iterator[tuple[int, str]]:
        for match in re.finditer(r"^(?:.*?: |.*?:)(.*)", text, re.MULTILINE):
            yield match.start(1), match[1].replace(_NEWLINE_MARKER, "\n")


class YamlField(TextField):
    def parse_text(self, text: str) -> Any:
        try:
            return Document(f"{text}\n".encode(), str(self.label)).value
        except UnreadableDocument as error:
            raise forms.ValidationError(str(error)) from None

    def format_value(self, value: Any) -> str:
        return to_yaml(value) if isinstance(value, dict | list) else encode_json(value).decode()


class JsonField(TextField):
    def parse_text(self, text: str) -> Any:
        try:
            return strict_json.loads(text) if text else None
        except ValueError as error:
            raise forms.ValidationError(_("This is not valid JSON: {why}.").format(why=error)) from None

    def format_value(self, value: Any) -> str:
        return msgspec.json.format(encode_json(value), indent=2 if self.widget.attrs.get("rows") else 0).decode()


class SelectField(forms.ChoiceField):
    """`choices` is a list, or a function that DocumentForm calls with the user's permissions."""

    def __init__(self, label: StrOrPromise, choices: Any, help_text: StrOrPromise = "") -> None:
        self.load_choices = choices if callable(choices) else None
        super().__init__(label=label, choices=() if self.load_choices else choices, help_text=help_text, required=False)


class MultiSelectField(SelectField, forms.MultipleChoiceField):
    widget = forms.CheckboxSelectMultiple


class CheckboxField(forms.BooleanField):
    def __init__(self, label: StrOrPromise, help_text: StrOrPromise = "", *, initial: bool = False) -> None:
        super().__init__(label=label, help_text=help_text, required=False, initial=initial)


def _quote_csv_cell(item: str) -> str:
    cell = io.StringIO()
    csv.writer(cell, lineterminator="").writerow([item])
    return cell.getvalue()


def build_name_field(example: str) -> TextField:
    help_text = gettext_lazy("Letters, digits, “_” and “-”. It cannot be changed later.")
    return TextField(gettext_lazy("Name"), help_text, example=example, code=True)
