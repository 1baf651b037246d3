"""Template filters and tags that are built into every console template."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from django import template
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from toolhub.common.characters import is_invisible
from toolhub.common.documents import to_yaml
from toolhub.common.exact_json import encode_json
from toolhub.common.rules.builder import CONDITION_LABELS
from toolhub.common.templating import as_text

register = template.Library()

MAX_DISPLAYED_CHARACTERS = 100_000
_NON_PRINTABLE_ASCII = re.compile(r"([^\t\n -~])")


@register.filter
def escape_invisible(value: Any) -> SafeString:
    """Render invisible and bidirectional control characters as code points, so that they cannot disguise the text."""
    pieces = _NON_PRINTABLE_ASCII.split(as_text(value))
    return format_html_join(
        "", "{}", ((_escape_character(piece) if index % 2 else piece,) for index, piece in enumerate(pieces))
    )


def _escape_character(character: str) -> str:
    if is_invisible(character):
        return format_html('<span class="unseen">U+{}</span>', f"{ord(character):04X}")
    return character


@register.filter
def format_json(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(encode_json(value)).decode()


@register.filter
def format_json_preview(value: Any) -> str:
    text = format_json(value)
    return text if len(text) <= MAX_DISPLAYED_CHARACTERS else f"{text[:MAX_DISPLAYED_CHARACTERS]}\n… ({len(text):,})"


@register.filter
def list_items(mapping: dict[str, Any] | None) -> list[tuple[str, Any]]:
    """In a template, `mapping.items` would resolve to the value of a key named "items"."""
    return list((mapping or {}).items())


@register.filter(name="yaml")
def as_yaml(value: Any) -> str:
    return to_yaml(value)


@register.filter
def format_timestamp(timestamp: datetime | None, style: str = "absolute") -> str:
    """Render a <time> element in UTC, which the browser converts to the viewer's time zone."""
    if timestamp is None:
        return ""
    timestamp = timestamp.astimezone(UTC) if 1 < timestamp.year < 9999 else timestamp.replace(tzinfo=UTC)
    return format_html(
        '<time datetime="{}" data-style="{}">{} UTC</time>',
        timestamp.isoformat(),
        style,
        f"{timestamp:%Y-%m-%d %H:%M:%S}",
    )


@register.filter
def format_duration(milliseconds: float) -> str:
    for unit, size in (("d", 86_400_000 * 2), ("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= size:
            return f"{milliseconds / min(size, 86_400_000):.3g} {unit}"
    return f"{milliseconds:.1f} ms" if milliseconds < 10 else f"{milliseconds:.0f} ms"


@register.filter
def format_percentage(ratio: float | None) -> str:
    return "" if ratio is None else "<0.1%" if 0 < ratio < 0.001 else f"{ratio:.1%}".replace(".0%", "%")


@register.filter
def compute_ratio(part: float, total: float) -> float:
    return float(part) / float(total) if total else 0


@register.filter
def format_money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.01 or not amount else f"{float(amount):.2g}"


@register.filter
def format_seconds(value: float) -> str:
    return format_duration(value * 1000)


@register.simple_tag(takes_context=True)
def link(context: template.Context, kind: str, name: str) -> str:
    """Render `name` as a link to its detail page if the user may open that page, and otherwise as text."""
    try:
        url = reverse(f"{kind}_detail", args=[name])
    except NoReverseMatch:
        return escape_invisible(name)
    is_linked = context["user"].can_open(kind, name) and "*" not in name
    return format_html('<a href="{}">{}</a>', url, escape_invisible(name)) if is_linked else escape_invisible(name)


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<span class="material-symbols-outlined" aria-hidden="true">{}</span>', name)


@register.inclusion_tag("console/parts/field.html")
def field(bound_field: Any, width: str = "") -> dict[str, Any]:
    suggest = getattr(bound_field.field, "suggest", None)
    attributes = {"list": f"{bound_field.auto_id}_list"} if suggest else {}
    suggestions = list(suggest(bound_field.form.permissions))[:1000] if suggest else None
    return {
        "builds": getattr(bound_field.field, "has_builder", ""),
        "tests": CONDITION_LABELS,
        "field": bound_field,
        "widget": bound_field.as_widget(attrs=attributes),
        "width": width,
        "suggestions": suggestions,
    }
