"""The management API for ranking settings, hit rates, lint and confusable tools."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from registry.api.views import Publication
from toolhub.common.api.configuration import (
    ConfigurationViewSet,
    GovernedSerializer,
    ManagementView,
    accept_publish,
    bind_kind,
)
from toolhub.common.api.schema import build_json_body_schema, register_struct_schema
from toolhub.discovery.confusable import Pair, find_confusable_pairs
from toolhub.discovery.lint.findings import Finding
from toolhub.discovery.lint.runner import lint_instance
from toolhub.discovery.models import Ranking, RankingVersion
from toolhub.discovery.rankings import RANKINGS, publish_ranking, roll_back_ranking, save_ranking, save_ranking_draft
from toolhub.discovery.recall import HitRates, compute_hit_rates


class RankingSerializer(GovernedSerializer):
    live_version = serializers.IntegerField(source="live.number", allow_null=True, read_only=True)


class RankingVersionSerializer(serializers.ModelSerializer[RankingVersion]):
    definition = serializers.JSONField()

    class Meta:
        model = RankingVersion
        exclude = ["id", "ranking"]


@accept_publish
@bind_kind(RANKINGS)
class RankingViewSet(ConfigurationViewSet):
    """There is one, named `default`. An edit is a draft, unless it has `?publish=true`."""

    serializer_class = RankingSerializer

    def save(self, spec: Any, revision: int | None) -> None:
        save = save_ranking if self.is_publish_requested() else save_ranking_draft
        save(actor=self.actor, spec=spec, revision=revision)

    @extend_schema(responses=RankingVersionSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def versions(self, request: Request, name: str) -> Response:
        return Response(
            RankingVersionSerializer(Ranking.get_by_name(name, self.permissions).versions.all(), many=True).data
        )

    @extend_schema(request=build_json_body_schema(Publication))
    @action(detail=True, methods=["post"])
    def publish(self, request: Request, name: str) -> Response:
        Ranking.get_by_name(name, self.permissions)
        publish_ranking(actor=self.actor, number=Publication.parse(request.data).version)
        return self.build_detail_response(name)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def rollback(self, request: Request, name: str) -> Response:
        Ranking.get_by_name(name, self.permissions)
        roll_back_ranking(actor=self.actor)
        return self.build_detail_response(name)


class RecallReply(msgspec.Struct):
    overall: HitRates | None
    tools: list[HitRates]


class DiscoveryViewSet(ManagementView):
    required_permission = "may_view"

    @extend_schema(responses={200: register_struct_schema(RecallReply)})
    @action(detail=False)
    def recall(self, request: Request) -> Response:
        """Over the last 30 days."""
        return Response(msgspec.to_builtins(RecallReply(*compute_hit_rates(30, self.permissions))))

    @extend_schema(responses={200: {"type": "array", "items": register_struct_schema(Finding)}})
    @action(detail=False, pagination_class=None)
    def lint(self, request: Request) -> Response:
        return Response(msgspec.to_builtins(lint_instance(self.permissions)))

    @extend_schema(responses={200: {"type": "array", "items": register_struct_schema(Pair)}})
    @action(detail=False, pagination_class=None, required_permission="may_audit")
    def confusable(self, request: Request) -> Response:
        return Response(msgspec.to_builtins(find_confusable_pairs()))
