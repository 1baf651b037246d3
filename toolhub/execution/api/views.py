"""The management API for kill switches and circuit breakers."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from registry.models import Tool
from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import build_json_body_schema
from toolhub.execution.coordination.breakers import get_breaker_state, reset_breaker
from toolhub.execution.models import KillSwitch
from toolhub.execution.services import kill_switches


class KillSwitchSerializer(serializers.ModelSerializer[KillSwitch]):
    class Meta:
        model = KillSwitch
        fields = "__all__"


class KillSwitchViewSet(mixins.ListModelMixin, ManagementView):
    required_permission = "may_configure"
    queryset = KillSwitch.objects.all()
    serializer_class = KillSwitchSerializer

    @extend_schema(request=build_json_body_schema(kill_switches.SwitchSpec), responses={201: KillSwitchSerializer})
    def create(self, request: Request) -> Response:
        switch = kill_switches.activate_kill_switch(actor=self.actor, spec=kill_switches.SwitchSpec.parse(request.data))
        return Response(KillSwitchSerializer(switch).data, 201)

    def destroy(self, request: Request, pk: Any) -> Response:
        switch = self.get_object()
        kill_switches.deactivate_kill_switch(actor=self.actor, scope=switch.scope, name=switch.name)
        return Response(status=204)


class BreakerStateSerializer(serializers.Serializer[Any]):
    state = serializers.ChoiceField(["closed", "open", "half_open"])
    failures = serializers.IntegerField()
    probe_in_s = serializers.IntegerField()


class BreakerViewSet(ManagementView):
    """Each tool's circuit breaker, by the tool's name."""

    required_permission = "may_configure"
    queryset = Tool.objects.none()
    lookup_field = "name"
    serializer_class = BreakerStateSerializer

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(get_breaker_state(Tool.get_by_name(name, self.permissions).name)._asdict())

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def reset(self, request: Request, name: str) -> Response:
        reset_breaker(actor=self.actor, tool=Tool.get_by_name(name, self.permissions).name)
        return self.retrieve(request, name)
