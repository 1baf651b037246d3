"""The management API for approval policies and requests."""

from typing import Annotated, Any, Literal, cast
from uuid import UUID

import django_filters
import msgspec
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from msgspec import Meta
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from approvals import decisions
from approvals.call_outcomes import CallState, attach_call_outcomes
from approvals.eligibility import find_blocked_ids
from approvals.held_content import load_held_content
from approvals.kinds import APPROVAL_POLICIES
from approvals.models import ApprovalRequest, ApprovalState
from audit import exported
from toolhub.access.models import User
from toolhub.common.api.configuration import ConfigurationViewSet, ManagementView, bind_kind
from toolhub.common.api.schema import build_json_body_schema
from toolhub.common.filters import Filters
from toolhub.common.specs import ShortText, SpecStruct


@bind_kind(APPROVAL_POLICIES)
class PolicyViewSet(ConfigurationViewSet):
    pass


class Comment(SpecStruct, kw_only=True, frozen=True):
    comment: ShortText | None = None
    # If set, the vote is counted only while the request is at this stage.
    stage_index: int | None = None


class CallOutcomeSerializer(serializers.Serializer[Any]):
    state = serializers.CharField(help_text=f"One of {', '.join(CallState.values)}.")
    error_code = serializers.CharField(allow_null=True)
    message = serializers.CharField(help_text="Why Toolhub did not send the call.")


class _DecisionsField(serializers.JSONField):
    def to_representation(self, value: Any) -> Any:
        return msgspec.to_builtins(exported.export_decisions(value))


class ApprovalSerializer(serializers.ModelSerializer[ApprovalRequest]):
    arguments = serializers.JSONField()
    reasons = _DecisionsField()
    impacts = serializers.JSONField()
    totals = serializers.JSONField()
    destinations = serializers.JSONField()
    earlier_write = serializers.JSONField(allow_null=True)
    repeat_warning = serializers.CharField()
    stages = serializers.JSONField(source="stage_list")
    call_outcome = CallOutcomeSerializer(allow_null=True, help_text="Null unless the request was approved.")
    is_blocked = serializers.SerializerMethodField(help_text="Too few eligible users are left to approve it.")
    is_content_stored = serializers.SerializerMethodField(
        help_text="False if the content was erased, or is available only while the request is pending."
    )

    class Meta:
        model = ApprovalRequest
        exclude = [
            "stage_list",
            "groups",
            "barred",
            "eligible",
            "summary_parts",
            "notify_at",
            "notified_at",
            "remind_every_s",
        ]

    def get_is_content_stored(self, request: ApprovalRequest) -> bool:
        return not (request.has_transient_content or request.lacks_content)

    def get_is_blocked(self, request: ApprovalRequest) -> bool:
        return request.pk in self.context["blocked_ids"]


class Votes(SpecStruct, kw_only=True, frozen=True):
    comment: ShortText | None = None
    ids: Annotated[list[UUID], Meta(min_length=1, max_length=200)]
    decision: Literal["approve", "reject"]


class VoteSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    state = serializers.CharField(source="request.state", allow_null=True)
    refusal = serializers.CharField(help_text="Empty if your decision counted.")


class ApprovalFilters(Filters):
    state = django_filters.ChoiceFilter(choices=ApprovalState.choices)
    agent = django_filters.CharFilter()
    tool = django_filters.CharFilter()


class ApprovalViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    """A request has its call's id."""

    required_permission = "is_active"
    queryset = ApprovalRequest.objects.none()
    serializer_class = ApprovalSerializer
    filterset_class = ApprovalFilters

    def get_queryset(self) -> QuerySet[ApprovalRequest]:
        user = self.request.user
        return decisions.select_visible_requests(user) if isinstance(user, User) else super().get_queryset()

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        requests = load_held_content(args[0] if kwargs.get("many") else args[:1]) if args else []
        if args:
            args = (requests if kwargs.get("many") else requests[0], *args[1:])
        attach_call_outcomes(requests)
        context = {**self.get_serializer_context(), "blocked_ids": find_blocked_ids(requests)}
        return super().get_serializer(*args, **kwargs | {"context": context})

    @extend_schema(request=build_json_body_schema(Comment))
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: Any) -> Response:
        return self._record_vote(approve=True)

    @extend_schema(request=build_json_body_schema(Comment))
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, pk: Any) -> Response:
        return self._record_vote(approve=False)

    @extend_schema(request=build_json_body_schema(Votes), responses=VoteSerializer(many=True))
    @action(detail=False, methods=["post"], pagination_class=None, filter_backends=[])
    def decide(self, request: Request) -> Response:
        body = Votes.parse(request.data)
        votes = [decisions.Vote(pk, body.decision == "approve", body.comment or "") for pk in body.ids]
        outcomes = decisions.record_votes(actor=self.actor, user=cast(User, request.user), votes=votes)
        return Response(VoteSerializer(outcomes, many=True).data)

    def _record_vote(self, *, approve: bool) -> Response:
        body = Comment.parse(self.request.data)
        vote = decisions.Vote(self.get_object().pk, approve, body.comment or "", body.stage_index)
        approval_request = decisions.record_vote(actor=self.actor, user=cast(User, self.request.user), vote=vote)
        return Response(self.get_serializer(approval_request).data)
