import django_filters
from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

from audit.labels import KINDS
from audit.models import Change
from audit.redaction import compute_subject_digest
from toolhub.common.filters import Filters


def _filter_by_name(changes: QuerySet[Change], _field_name: str, name: str) -> QuerySet[Change]:
    """Also match the erasure of the subject `name`, which is recorded under a digest."""
    return changes.filter(Q(name=name) | Q(kind="subject", name=compute_subject_digest(name)))


class ChangeFilters(Filters):
    name = django_filters.CharFilter(label=_("Name"), method=_filter_by_name)
    actor = django_filters.CharFilter(label=_("Who"))
    kind = django_filters.ChoiceFilter(choices=list(KINDS.items()), empty_label=_("Anything"))


class AlertFilters(Filters):
    open = django_filters.BooleanFilter("acknowledged_at", "isnull")
