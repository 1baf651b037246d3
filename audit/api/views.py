"""The management API for changes and alerts."""

from typing import Annotated, Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from msgspec import Meta
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from audit import alerts
from audit.filters import AlertFilters, ChangeFilters
from audit.models import Alert, Change
from audit.visibility import get_visible_alerts, get_visible_changes
from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import build_json_body_schema
from toolhub.common.specs import SpecStruct


class ChangeSerializer(serializers.ModelSerializer[Change]):
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)

    class Meta:
        model = Change
        exclude = ["txid", "stamp", "salt", "redaction_mac"]


class ChangeViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    required_permission = "may_view"
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilters

    def get_queryset(self) -> QuerySet[Change]:
        return get_visible_changes(self.request.user)


class Mute(SpecStruct, kw_only=True, frozen=True):
    hours: Annotated[float, Meta(ge=0, le=24 * 90)]


class AlertSerializer(serializers.ModelSerializer[Alert]):
    detail = serializers.JSONField(allow_null=True)
    message = serializers.CharField(source="__str__")

    class Meta:
        model = Alert
        fields = "__all__"


class AlertViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    required_permission, write_permission = "may_view", "may_audit"
    serializer_class = AlertSerializer
    filterset_class = AlertFilters

    def get_queryset(self) -> QuerySet[Alert]:
        return get_visible_alerts(self.request.user)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def acknowledge(self, request: Request, pk: Any) -> Response:
        alert = self.get_object()
        alerts.acknowledge_alert(actor=self.actor, alert=alert)
        return Response(AlertSerializer(alert).data)

    @extend_schema(request=build_json_body_schema(Mute))
    @action(detail=True, methods=["post"])
    def mute(self, request: Request, pk: Any) -> Response:
        alert = self.get_object()
        alerts.mute_alert(actor=self.actor, alert=alert, hours=Mute.parse(request.data).hours)
        return Response(AlertSerializer(alert).data)
