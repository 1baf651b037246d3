"""The management API for calls and unknown outcomes."""

from decimal import Decimal
from typing import Any, Literal, cast

import django_filters
import msgspec
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from audit.models import CallEvent
from toolhub.access.models import User
from toolhub.calls.export import FORMATS, CallRecord, build_call_record, build_export_response
from toolhub.calls.filters import CallFilters
from toolhub.calls.reveals import RevealedValue, reveal_values
from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import build_json_body_schema, register_struct_schema
from toolhub.common.filters import Filters
from toolhub.common.specs import ShortText, SpecStruct
from toolhub.execution.models import CallEntry, Settlement, UnknownOutcome
from toolhub.execution.services import sync_bridge


class CallSerializer(serializers.Serializer[Any]):
    """A CallRecord."""

    def to_representation(self, instance: CallEntry) -> Any:
        return msgspec.to_builtins(
            build_call_record(instance.redact_for_permissions(self.context["view"].permissions)),
            builtin_types=[Decimal],
        )


class CallSchema(OpenApiSerializerExtension):
    target_class = CallSerializer

    def map_serializer(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        return {"allOf": [register_struct_schema(CallRecord)]}


class EventSerializer(serializers.ModelSerializer[CallEvent]):
    detail = serializers.JSONField()

    class Meta:
        model = CallEvent
        fields = ["at", "kind", "actor", "via", "comment", "detail"]


class RevealReply(msgspec.Struct):
    values: list[RevealedValue]


class CallViewSet(mixins.ListModelMixin, ManagementView):
    required_permission = "may_view"
    serializer_class = CallSerializer
    filterset_class = CallFilters

    def get_queryset(self) -> QuerySet[CallEntry]:
        return CallEntry.filter_permitted(self.permissions)

    def paginate_queryset(self, queryset: Any) -> Any:
        entries = super().paginate_queryset(queryset)
        CallEntry.prefetch_settlements(entries or [])
        return entries

    @extend_schema(
        parameters=[OpenApiParameter("format", enum=list(FORMATS))], responses={(200, "*/*"): bytes}, filters=True
    )
    @action(detail=False, pagination_class=None)
    def export(self, request: Request) -> StreamingHttpResponse:
        return build_export_response(self.actor, request.query_params)

    @extend_schema(responses={200: register_struct_schema(CallRecord)})
    def retrieve(self, request: Request, pk: Any) -> Response:
        """Adds `events`: what people did about the call."""
        entry = self.get_object()
        return Response(
            {**self.get_serializer(entry).data, "events": EventSerializer(entry.list_events(), many=True).data}
        )

    @extend_schema(request=None, responses={200: register_struct_schema(RevealReply)})
    @action(detail=True, methods=["post"], required_permission="may_reveal")
    def reveal(self, request: Request, pk: Any) -> Response:
        """The real values of the call's tokens and masked arguments. The request is recorded in the audit log."""
        values = reveal_values(actor=self.actor, user=cast(User, request.user), call=self.get_object())
        reply = msgspec.to_builtins(RevealReply(values), builtin_types=[Decimal])
        return Response(reply, headers={"Cache-Control": "no-store"})


class Settling(SpecStruct, kw_only=True, frozen=True):
    outcome: Literal["happened", "did_not_happen", "run_again"]
    comment: ShortText = ""


class UnknownOutcomeSerializer(serializers.ModelSerializer[UnknownOutcome]):
    class Meta:
        model = UnknownOutcome
        fields = "__all__"


class UnknownOutcomeFilters(Filters):
    state = django_filters.ChoiceFilter(choices=Settlement.choices)


class UnknownOutcomeViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    required_permission = "may_settle"
    queryset = UnknownOutcome.objects.all()
    serializer_class = UnknownOutcomeSerializer
    filterset_class = UnknownOutcomeFilters

    @extend_schema(request=build_json_body_schema(Settling))
    @action(detail=True, methods=["post"])
    def settle(self, request: Request, pk: Any) -> Response:
        body, call_id = Settling.parse(request.data), str(self.get_object().pk)
        sync_bridge.settle_outcome(
            request, actor=self.actor, call_id=call_id, state=Settlement(body.outcome), comment=body.comment
        )
        return Response(UnknownOutcomeSerializer(self.get_object()).data)
