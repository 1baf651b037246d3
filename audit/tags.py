from django import template
from django.utils.translation import gettext, gettext_noop

from audit.models import ErrorCode, Status
from audit.records import Decision

register = template.Library()

_SIMULATED_OUTCOMES = (
    gettext_noop("allowed"),
    gettext_noop("flagged"),
    gettext_noop("refused"),
    gettext_noop("withheld"),
    gettext_noop("hidden"),
    gettext_noop("invalid"),
    gettext_noop("unknown"),
)


@register.filter
def translate_by(decision: Decision) -> str:
    return gettext(decision.reason.by_template).format_map(decision.params) if decision.reason else decision.by


def translate_detail(decision: Decision) -> str:
    if decision.detail and decision.reason and decision.reason.detail_template:
        return gettext(decision.reason.detail_template).format_map(decision.params)
    return decision.detail


@register.filter
def translate_by_text(by: str) -> str:
    """Translate `Shift.why`, which is stored and returned by the API without a code."""
    return translate_by(Decision("", by))


@register.filter
def translate_summary(summary: str) -> str:
    """Translate `Shift.before` or `Shift.after`."""
    if (stages := summary.removeprefix("held for ")) != summary:
        return gettext("held for {stages}").format(stages=stages)
    return gettext(summary) if summary in _SIMULATED_OUTCOMES else summary


@register.filter("outcome")
def get_outcome_label(value: str) -> str:
    """Return the label of a status or an error code."""
    return str((Status(value) if value in Status.values else ErrorCode(value)).label)
