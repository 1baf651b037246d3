"""The management API for roles, agents, users and keys."""

from datetime import timedelta
from typing import Annotated, Any

from django.conf import settings
from django.utils.translation import gettext as _
from django_filters import CharFilter
from drf_spectacular.utils import extend_schema, inline_serializer
from msgspec import Meta
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from toolhub.access import keys, users
from toolhub.access.kinds import AGENTS, IDENTITY_PROVIDERS, ROLES, TEAMS, USERS
from toolhub.access.models import Agent, Key, User
from toolhub.access.users import issue_sign_in_link
from toolhub.common.api.configuration import ConfigurationViewSet, ManagementView, bind_kind
from toolhub.common.api.schema import build_json_body_schema
from toolhub.common.errors import Invalid, Problem
from toolhub.common.filters import Filters
from toolhub.common.specs import Name, SpecStruct


@bind_kind(ROLES)
class RoleViewSet(ConfigurationViewSet):
    pass


@bind_kind(IDENTITY_PROVIDERS)
class IdentityProviderViewSet(ConfigurationViewSet):
    pass


@bind_kind(TEAMS)
class TeamViewSet(ConfigurationViewSet):
    pass


@bind_kind(AGENTS)
class AgentViewSet(ConfigurationViewSet):
    pass


@bind_kind(USERS)
class UserViewSet(ConfigurationViewSet):
    @extend_schema(request=None, responses=inline_serializer("SignInLink", {"url": serializers.URLField()}))
    @action(detail=True, methods=["post"], url_path="sign-in-link")
    def sign_in_link(self, request: Request, name: str) -> Response:
        return Response(
            {
                "url": settings.TOOLHUB_URL
                + issue_sign_in_link(actor=self.actor, user=User.get_by_name(name, self.permissions))
            }
        )

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"], url_path="remove-second-factor")
    def remove_second_factor(self, request: Request, name: str) -> Response:
        users.remove_second_factor(actor=self.actor, user=User.get_by_name(name, self.permissions))
        return Response(status=204)


class NewKey(keys.KeyOptions, kw_only=True, frozen=True):
    agent: Name | None = None
    user: Name | None = None


class Rotation(SpecStruct, kw_only=True, frozen=True):
    overlap_s: Annotated[int, Meta(ge=0, le=90 * 86_400)] = int(keys.DEFAULT_OVERLAP.total_seconds())


class KeySerializer(serializers.ModelSerializer[Key]):
    agent = serializers.CharField(source="agent.name", allow_null=True)
    user = serializers.CharField(source="user.name", allow_null=True)
    key = serializers.CharField(required=False, help_text="Only in the reply that creates it.")

    class Meta:
        model = Key
        exclude = ["digest", "revision"]


class KeyFilters(Filters):
    agent = CharFilter("agent__name")
    user = CharFilter("user__name")


class KeyViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ManagementView):
    required_permission = "may_configure"
    queryset = Key.objects.select_related("agent", "user")
    serializer_class = KeySerializer
    filterset_class = KeyFilters

    @extend_schema(request=build_json_body_schema(NewKey), responses={201: KeySerializer})
    def create(self, request: Request) -> Response:
        body = NewKey.parse(request.data)
        if (body.agent is None) == (body.user is None):
            raise Invalid(Problem((), _("Name either an agent or a user.")))
        holder = (
            Agent.get_by_name(body.agent, self.permissions)
            if body.agent
            else User.get_by_name(body.user or "", self.permissions)
        )
        return self._build_new_key_response(*keys.create_key(actor=self.actor, holder=holder, options=body))

    @extend_schema(request=build_json_body_schema(Rotation), responses={201: KeySerializer})
    @action(detail=True, methods=["post"])
    def rotate(self, request: Request, pk: Any) -> Response:
        overlap = timedelta(seconds=Rotation.parse(request.data).overlap_s)
        return self._build_new_key_response(*keys.rotate_key(actor=self.actor, key=self.get_object(), overlap=overlap))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, pk: Any) -> Response:
        key = self.get_object()
        keys.revoke_key(actor=self.actor, key=key)
        return Response(KeySerializer(key).data)

    def _build_new_key_response(self, key: Key, token: str) -> Response:
        return Response({**KeySerializer(key).data, "key": token}, 201, headers={"Cache-Control": "no-store"})
