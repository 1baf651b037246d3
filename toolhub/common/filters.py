"""Filters that a console list and its API route share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter
from django_filters.rest_framework import DjangoFilterBackend, FilterSet

from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import Permissions


class Filters(FilterSet):
    """A filter's `choices` may be a function, which is called with `permissions`."""

    def __init__(self, *arguments: Any, permissions: Permissions, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.permissions = permissions
        for declared in self.filters.values():
            if callable(load_choices := declared.extra.get("choices")):
                declared.extra["choices"] = partial(load_choices, permissions)


class FilterBackend(DjangoFilterBackend):
    def get_filterset_kwargs(self, request: Any, queryset: QuerySet[Any], view: Any) -> dict[str, Any]:
        return {**super().get_filterset_kwargs(request, queryset, view), "permissions": view.permissions}


class SearchFilter(CharFilter):
    def __init__(self, *fields: str, **options: Any) -> None:
        super().__init__(max_length=500, **options)
        self._fields = fields

    def filter(self, qs: QuerySet[Any], value: str) -> QuerySet[Any]:
        for word in (value or "").split():
            qs = qs.filter(Q(*((f"{field}__icontains", word) for field in self._fields), _connector=Q.OR))
        return qs


class NameFilters(Filters):
    q = SearchFilter("name", label=_("Search"))


def build_choices_loader(model: type[ConfigurationModel]) -> Callable[[Permissions], list[tuple[str, str]]]:
    return lambda permissions: list(model.filter_permitted(permissions).values_list("name", "name"))
