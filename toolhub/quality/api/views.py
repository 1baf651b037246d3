"""The management API for bad cases, regression sets, evaluations and rollouts."""

from typing import Any

import msgspec
from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from toolhub.common.api.configuration import ConfigurationViewSet, ManagementView, bind_kind
from toolhub.common.api.schema import build_json_body_schema, register_struct_schema
from toolhub.common.console.pages import get_object_or_raise
from toolhub.common.exact_json import to_builtins
from toolhub.common.specs import Name, SpecStruct
from toolhub.quality import cases, gates, set_files, sets
from toolhub.quality.evaluation import runs
from toolhub.quality.evaluation.reports import Comparison, Report, build_report, compare_runs
from toolhub.quality.language_models import MODELS
from toolhub.quality.models import Case, RegressionSet, Result, Rollout, Run
from toolhub.quality.rollouts import lifecycle
from toolhub.quality.rollouts.monitoring import get_arm_statistics
from toolhub.quality.specs import OverrideRequest, Review, RolloutRequest, RunRequest, Sample, SetSettings, Steer
from toolhub.quality.views.cases import CaseFilters
from toolhub.quality.views.sets import build_download_response


class AuditorViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    required_permission = "may_audit"


class CaseSerializer(serializers.ModelSerializer[Case]):
    answer = serializers.JSONField(allow_null=True)
    fixed_by = serializers.StringRelatedField[Any](allow_null=True)

    class Meta:
        model = Case
        exclude = ["answered"]


class IntoSet(SpecStruct, kw_only=True, frozen=True):
    set: Name


class CaseViewSet(AuditorViewSet):
    queryset = Case.objects.select_related("fixed_by__tool")
    serializer_class = CaseSerializer
    filterset_class = CaseFilters

    @extend_schema(request=build_json_body_schema(Review))
    def partial_update(self, request: Request, pk: str) -> Response:
        return Response(
            CaseSerializer(
                cases.review_case(
                    case=self.get_object(), changes=Review.parse(request.data), permissions=self.permissions
                )
            ).data
        )

    @extend_schema(request=build_json_body_schema(IntoSet), responses={200: register_struct_schema(sets.Added)})
    @action(detail=True, methods=["post"], url_path="add-to-set")
    def add_to_set(self, request: Request, pk: str) -> Response:
        return _build_response(
            cases.add_to_set(actor=self.actor, case=self.get_object(), name=IntoSet.parse(request.data).set)
        )

    @extend_schema(request=None, responses={200: {"type": "object"}})
    @action(detail=True, methods=["post"], url_path="add-to-examples")
    def add_to_examples(self, request: Request, pk: str) -> Response:
        return Response({"published": cases.add_to_examples(actor=self.actor, case=self.get_object())})


class SetSerializer(serializers.ModelSerializer[RegressionSet]):
    cases = serializers.IntegerField(source="items.count")

    class Meta:
        model = RegressionSet
        exclude = ["id"]


class SetFile(SpecStruct, kw_only=True, frozen=True):
    # JSON Lines or CSV.
    content: str


class SetViewSet(AuditorViewSet):
    queryset = RegressionSet.objects.all()
    serializer_class = SetSerializer
    lookup_field = "name"

    @extend_schema(request=build_json_body_schema(SetSettings))
    def create(self, request: Request) -> Response:
        """Create a regression set, or update the settings of an existing one."""
        return Response(
            SetSerializer(sets.save_set(actor=self.actor, settings=SetSettings.parse(request.data))).data, 201
        )

    def destroy(self, request: Request, name: str) -> Response:
        sets.delete_set(actor=self.actor, regression_set=sets.get_set(name))
        return Response(status=204)

    @extend_schema(request=build_json_body_schema(SetFile), responses={200: register_struct_schema(sets.Added)})
    @action(detail=True, methods=["post"], url_path="import", url_name="import")
    def import_file(self, request: Request, name: str) -> Response:
        items = set_files.read_items(SetFile.parse(request.data).content.encode())
        return _build_response(sets.add_items(actor=self.actor, name=name, specs=items))

    @extend_schema(request=build_json_body_schema(Sample), responses={200: register_struct_schema(sets.Added)})
    @action(detail=True, methods=["post"])
    def sample(self, request: Request, name: str) -> Response:
        return _build_response(sets.sample_traffic(actor=self.actor, name=name, options=Sample.parse(request.data)))

    @extend_schema(
        parameters=[OpenApiParameter("format", enum=["jsonl", "csv"])],
        responses={(200, "application/jsonl"): str, (200, "text/csv"): str},
    )
    @action(detail=True)
    def export(self, request: Request, name: str) -> HttpResponse:
        return build_download_response(self.actor, name, request.query_params.get("format"))


class ResultSerializer(serializers.ModelSerializer[Result]):
    counts = serializers.JSONField()
    request = serializers.CharField(source="item.request")

    class Meta:
        model = Result
        exclude = ["id", "run"]


class RunSerializer(serializers.ModelSerializer[Run]):
    set = serializers.StringRelatedField[Any]()
    drafts = serializers.JSONField()

    class Meta:
        model = Run
        exclude = ["leased_until"]


class RunViewSet(AuditorViewSet):
    queryset = Run.objects.select_related("set")
    serializer_class = RunSerializer
    paginated_actions = ("list", "results")

    @extend_schema(request=build_json_body_schema(RunRequest), responses={202: register_struct_schema(Report)})
    def create(self, request: Request) -> Response:
        return _build_response(
            build_report(runs.start_run(actor=self.actor, request=RunRequest.parse(request.data))), 202
        )

    @extend_schema(responses={200: register_struct_schema(Report)})
    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return _build_response(build_report(self.get_object()))

    @extend_schema(responses=ResultSerializer(many=True))
    @action(detail=True)
    def results(self, request: Request, pk: str) -> Response:
        page = self.paginate_queryset(self.get_object().results.select_related("item"))
        return self.get_paginated_response(ResultSerializer(page, many=True).data)

    @extend_schema(responses={200: register_struct_schema(Comparison)})
    @action(detail=True, url_path=r"against/(?P<other>\d{1,18})")
    def against(self, request: Request, pk: str, other: str) -> Response:
        return _build_response(compare_runs(get_object_or_raise(Run.objects.all(), pk=other), self.get_object()))


class RolloutSerializer(serializers.ModelSerializer[Rollout]):
    arms = serializers.SerializerMethodField()
    differences = serializers.JSONField()
    choices = serializers.JSONField()

    class Meta:
        model = Rollout
        exclude = ["canary_since"]

    def get_arms(self, rollout: Rollout) -> dict[str, Any]:
        return dict(msgspec.to_builtins(get_arm_statistics(rollout)))


class RolloutViewSet(AuditorViewSet):
    write_permission = "may_configure"
    queryset = Rollout.objects.all()
    serializer_class = RolloutSerializer

    @extend_schema(request=build_json_body_schema(RolloutRequest))
    def create(self, request: Request) -> Response:
        rollout = lifecycle.start_rollout(actor=self.actor, request=RolloutRequest.parse(request.data))
        return Response(RolloutSerializer(rollout).data, 201)

    @extend_schema(request=build_json_body_schema(Steer))
    def partial_update(self, request: Request, pk: str) -> Response:
        lifecycle.set_rollout_percent(
            actor=self.actor, rollout=self.get_object(), percent=Steer.parse(request.data).percent
        )
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def release(self, request: Request, pk: str) -> Response:
        lifecycle.release_rollout(actor=self.actor, rollout=self.get_object())
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def rollback(self, request: Request, pk: str) -> Response:
        lifecycle.end_rollout(actor=self.actor, rollout=self.get_object(), state=Rollout.State.ROLLED_BACK)
        return self.retrieve(request)


class OverrideViewSet(ManagementView):
    required_permission = "may_configure"

    @extend_schema(request=build_json_body_schema(OverrideRequest), responses={204: None})
    def create(self, request: Request) -> Response:
        """Allow the newest version of a tool to be published without a passing run."""
        gates.override_required_set(actor=self.actor, request=OverrideRequest.parse(request.data))
        return Response(status=204)


@bind_kind(MODELS)
class ModelViewSet(ConfigurationViewSet):
    pass


def _build_response(value: object, status: int = 200) -> Response:
    return Response(to_builtins(value), status)
