"""The management API for channels."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from toolhub.common.api.configuration import ConfigurationViewSet, GovernedSerializer, bind_kind
from toolhub.notifications.channels import CHANNELS
from toolhub.notifications.deliveries import send_test_notice
from toolhub.notifications.models import Channel, Delivery


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    class Meta:
        model = Delivery
        fields = ["id", "state", "tries", "tried_at", "error"]


class ChannelSerializer(GovernedSerializer):
    last_delivery = DeliverySerializer(read_only=True, allow_null=True)


@bind_kind(CHANNELS)
class ChannelViewSet(ConfigurationViewSet):
    serializer_class = ChannelSerializer

    @extend_schema(request=None, responses=DeliverySerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, name: str) -> Response:
        delivery = send_test_notice(
            channel=Channel.get_by_name(name, self.permissions), address=getattr(request.user, "email", None)
        )
        return Response(DeliverySerializer(delivery).data)
