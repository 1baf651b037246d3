"""The management API for sources and tools."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from registry import tools
from registry.filters import ToolFilters
from registry.importing.jobs import ImportRequest, start_import
from registry.kinds import SOURCES, TOOLS
from registry.models import Import, Source, SourceStatus, Tool
from toolhub.common.api.configuration import (
    ConfigurationViewSet,
    GovernedSerializer,
    ManagementView,
    accept_publish,
    bind_kind,
)
from toolhub.common.api.schema import build_json_body_schema
from toolhub.common.specs import Count, SpecStruct


class StatusSerializer(serializers.ModelSerializer[SourceStatus]):
    is_down = serializers.BooleanField()

    class Meta:
        model = SourceStatus
        fields = ["is_down", "last_ok_at", "last_error_at", "last_error", "synced_at"]


class SourceSerializer(GovernedSerializer):
    status = StatusSerializer(read_only=True, allow_null=True)


@bind_kind(SOURCES)
class SourceViewSet(ConfigurationViewSet):
    """Secrets are shown as references such as `${SHOP_TOKEN}`. Sending a reference back keeps its value."""

    serializer_class = SourceSerializer
    required_permission, write_permission = "may_view", "may_edit"

    def get_queryset(self) -> QuerySet[Source]:
        return Source.filter_permitted(self.permissions).select_related("status")


class ImportSerializer(serializers.ModelSerializer[Import]):
    report = serializers.JSONField(allow_null=True)

    class Meta:
        model = Import
        fields = ["id", "source", "state", "done", "total", "report", "error", "created_by", "created_at"]


class ImportViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    """An import runs on a worker. Ask for it again until its state is `done` or `failed`."""

    required_permission = "may_configure"
    queryset = Import.objects.defer("encrypted_input", "preview")
    serializer_class = ImportSerializer

    @extend_schema(request=build_json_body_schema(ImportRequest), responses={202: ImportSerializer})
    def create(self, request: Request) -> Response:
        job = start_import(actor=self.actor, request=ImportRequest.parse(self.body), files={}, with_preview=False)
        return Response(ImportSerializer(job).data, 202)


class ToolSerializer(GovernedSerializer):
    live_version = serializers.IntegerField(source="live.number", allow_null=True, read_only=True)
    live_side_effect = serializers.CharField(source="live.spec.side_effect", allow_null=True, read_only=True)
    live_risk = serializers.CharField(source="live.spec.risk", allow_null=True, read_only=True)
    latest_version = serializers.IntegerField(source="latest_number", read_only=True)
    has_draft = serializers.BooleanField(read_only=True)
    missing_since = serializers.DateTimeField(read_only=True, allow_null=True)


class VersionSerializer(serializers.Serializer[Any]):
    number = serializers.IntegerField()
    definition = serializers.JSONField()
    created_at = serializers.DateTimeField()
    created_by = serializers.CharField()
    first_published_at = serializers.DateTimeField(allow_null=True)


class Revision(SpecStruct, kw_only=True, frozen=True):
    revision: int | None = None


class Publication(Revision, kw_only=True, frozen=True):
    version: Count | None = None


@accept_publish
@bind_kind(TOOLS)
class ToolViewSet(ConfigurationViewSet):
    """Each edit makes a draft version. Agents get it once it is published."""

    serializer_class = ToolSerializer
    required_permission, write_permission = "may_view", "may_edit"
    filterset_class = ToolFilters

    def get_queryset(self) -> QuerySet[Tool]:
        return Tool.filter_permitted(self.permissions).select_related("live")

    def save(self, spec: Any, revision: int | None) -> None:
        save = tools.save_and_publish if self.is_publish_requested() else tools.save_draft
        save(actor=self.actor, spec=spec, revision=revision)

    @extend_schema(responses=VersionSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def versions(self, request: Request, name: str) -> Response:
        return Response(VersionSerializer(Tool.get_by_name(name, self.permissions).versions.all(), many=True).data)

    @extend_schema(request=build_json_body_schema(Publication))
    @action(detail=True, methods=["post"])
    def publish(self, request: Request, name: str) -> Response:
        body = Publication.parse(request.data)
        tools.publish_version(actor=self.actor, name=name, number=body.version, revision=body.revision)
        return self.build_detail_response(name)

    @extend_schema(request=build_json_body_schema(Revision))
    @action(detail=True, methods=["post"])
    def rollback(self, request: Request, name: str) -> Response:
        tools.rollback_tool(actor=self.actor, name=name, revision=Revision.parse(request.data).revision)
        return self.build_detail_response(name)

    @extend_schema(request=build_json_body_schema(Revision))
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, name: str) -> Response:
        tools.withdraw_tool(actor=self.actor, name=name, revision=Revision.parse(request.data).revision)
        return self.build_detail_response(name)
