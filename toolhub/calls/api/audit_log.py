"""The management API for checkpoints, retention and erasure."""

import msgspec
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from audit.checkpoints import Checkpoint, build_latest_checkpoint
from toolhub.calls import erasure
from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import build_json_body_schema, register_struct_schema
from toolhub.common.errors import NotFound


class AuditLogViewSet(ManagementView):
    required_permission, write_permission = "may_audit", "may_configure"

    @extend_schema(responses={200: register_struct_schema(Checkpoint)})
    @action(detail=False)
    def checkpoint(self, request: Request) -> Response:
        if (checkpoint := build_latest_checkpoint()) is None:
            raise NotFound(_("Nothing has been sealed yet."))
        return Response(msgspec.to_builtins(checkpoint))

    @extend_schema(
        request=build_json_body_schema(erasure.Retention), responses={200: register_struct_schema(erasure.Retention)}
    )
    @action(detail=False, methods=["get", "put"])
    def retention(self, request: Request) -> Response:
        if request.method == "PUT":
            erasure.set_retention(actor=self.actor, periods=erasure.Retention.parse(request.data))
        return Response(erasure.get_retention().to_document())

    @extend_schema(
        request=build_json_body_schema(erasure.Erasure), responses={200: register_struct_schema(erasure.Erased)}
    )
    @action(detail=False, methods=["post"])
    def erase(self, request: Request) -> Response:
        report = erasure.erase_subject(actor=self.actor, subject=erasure.Erasure.parse(request.data).subject)
        return Response(msgspec.to_builtins(report))
