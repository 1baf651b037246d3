"""The management API for any kind of configuration."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from toolhub.common.actors import Actor
from toolhub.common.api.pagination import NamePagination
from toolhub.common.api.query import check_query
from toolhub.common.api.schema import register_struct_schema
from toolhub.common.errors import Invalid, Problem
from toolhub.common.filters import FilterBackend
from toolhub.common.kinds import NEW, Kind
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import NO_PERMISSIONS, Permissions
from toolhub.common.view_permissions import PermissionName, build_actor


class ManagementView(viewsets.GenericViewSet[Any]):
    required_permission: PermissionName | None = None
    write_permission: PermissionName | None = None
    filter_backends = [FilterBackend]
    # The actions that apply `filterset_class`.
    filtered_actions = ("list", "export")
    paginated_actions: tuple[str, ...] = ("list",)

    def initial(self, request: Request, *arguments: Any, **options: Any) -> None:
        super().initial(request, *arguments, **options)
        # `action` is None for a method that the route does not support, and "metadata" for OPTIONS.
        if request.query_params and self.action not in (None, "metadata"):
            check_query(self, request.query_params)

    @property
    def permissions(self) -> Permissions:
        return getattr(self.request.user, "effective_permissions", NO_PERMISSIONS)

    @property
    def body(self) -> dict[str, Any]:
        return dict(self.request.data)

    @property
    def actor(self) -> Actor:
        return build_actor(self.request.user, "api")


class GovernedSerializer(serializers.Serializer[Any]):
    """The definition's own fields stand beside these."""

    revision = serializers.IntegerField(help_text="Send it back with an edit, so that you overwrite nobody's.")
    updated_at = serializers.DateTimeField(read_only=True)
    updated_by = serializers.CharField(read_only=True)

    def to_representation(self, instance: ConfigurationModel) -> dict[str, Any]:
        return {**instance.definition, **super().to_representation(instance)}


class ConfigurationViewSet(ManagementView):
    kind: ClassVar[Kind]
    required_permission: PermissionName | None = "may_configure"
    lookup_field = "name"
    pagination_class = NamePagination
    serializer_class: type[GovernedSerializer] = GovernedSerializer

    def get_queryset(self) -> QuerySet[Any]:
        return self.kind.model.filter_permitted(self.permissions)

    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    def retrieve(self, request: Request, name: str) -> Response:
        return self.build_detail_response(name)

    def create(self, request: Request) -> Response:
        spec = self.kind.spec.parse(self._get_submitted_definition())
        self.save(spec, NEW)
        return self.build_detail_response(spec.name, status=201)

    def update(self, request: Request, name: str) -> Response:
        self.kind.model.get_by_name(name, self.permissions)
        if "revision" not in self.body:
            raise Invalid(Problem(("revision",), _("is required. Send the one that you read, or use PATCH.")))
        return self._replace_definition(
            name, {"name": name, **self._get_submitted_definition()}, self.get_submitted_revision()
        )

    def partial_update(self, request: Request, name: str) -> Response:
        stored = self.kind.model.get_by_name(name, self.permissions)
        return self._replace_definition(
            name,
            {**stored.definition, **self._get_submitted_definition()},
            self.get_submitted_revision() or stored.revision,
        )

    def destroy(self, request: Request, name: str) -> Response:
        self.kind.delete(actor=self.actor, target=self.kind.model.get_by_name(name, self.permissions))
        return Response(status=204)

    def save(self, spec: Any, revision: int | None) -> None:
        self.kind.save(actor=self.actor, spec=spec, revision=revision)

    def build_detail_response(self, name: str, status: int = 200) -> Response:
        target = self.kind.model.get_by_name(name, self.permissions)
        return Response({**self.get_serializer(target).data, "warnings": self.kind.get_warnings(target)}, status)

    def is_publish_requested(self) -> bool:
        return self.request.query_params.get("publish", "").lower() in ("true", "1")

    def get_submitted_revision(self) -> int | None:
        if "revision" in self.body and type(self.body["revision"]) is not int:
            raise Invalid(Problem(("revision",), _("must be {types}.").format(types=_("an integer"))))
        return self.body.get("revision")

    def _replace_definition(self, name: str, definition: dict[str, Any], revision: int | None) -> Response:
        spec = self.kind.spec.parse(definition)
        if spec.name != name:
            raise Invalid(Problem(("name",), _("cannot be changed, because records and other settings use it.")))
        self.save(spec, revision)
        return self.build_detail_response(name)

    def _get_submitted_definition(self) -> dict[str, Any]:
        """Return the body without its read-only fields, so that a GET response can be submitted unchanged."""
        read_only_fields = {*self.serializer_class().fields, "warnings"}
        return {name: value for name, value in self.body.items() if name not in read_only_fields}


_PUBLISH = extend_schema(parameters=[OpenApiParameter("publish", bool, description="Publish it, not only draft it.")])
# For a view whose edits are drafts unless `is_publish_requested`.
accept_publish = extend_schema_view(create=_PUBLISH, update=_PUBLISH, partial_update=_PUBLISH)


def bind_kind[V: type[ConfigurationViewSet]](kind: Kind) -> Callable[[V], V]:
    def configure_view(view: V) -> V:
        view.kind = kind
        body = {"application/json": register_struct_schema(kind.spec)}
        edit_body = {"application/json": {"type": "object", "description": "Fields of the definition, and `revision`."}}
        annotated_view: V = extend_schema_view(
            create=extend_schema(request=body, responses={201: view.serializer_class}),
            update=extend_schema(request=edit_body),
            partial_update=extend_schema(request=edit_body),
        )(view)
        return annotated_view

    return configure_view
