import django_filters
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from registry.models import Source, Tool
from toolhub.common.filters import Filters, SearchFilter, build_choices_loader

_STATES = {
    "live": (_("Live"), Q(live__isnull=False)),
    "draft": (_("Has a draft"), Q(has_draft=True)),
    "unpublished": (_("Not live"), Q(live__isnull=True)),
    "missing": (_("Gone upstream"), Q(missing_since__isnull=False)),
}


class ToolFilters(Filters):
    q = SearchFilter("name", "description", "category", label=_("Search"))
    source = django_filters.ChoiceFilter(choices=build_choices_loader(Source), empty_label=_("Any source"))
    side_effect = django_filters.ChoiceFilter(choices=Tool.side_effect.field.choices, empty_label=_("Any effect"))
    risk = django_filters.ChoiceFilter(choices=Tool.risk.field.choices, empty_label=_("Any risk"))
    state = django_filters.ChoiceFilter(
        label=_("State"),
        choices=[(name, label) for name, (label, _condition) in _STATES.items()],
        empty_label=_("Any state"),
        method=lambda tools, _name, state: tools.filter(_STATES[state][1]),
    )
