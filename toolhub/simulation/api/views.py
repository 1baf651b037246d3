"""The management API for replaying a draft and explaining a call. Neither runs or stores anything."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from approvals.kinds import APPROVAL_POLICIES
from approvals.specs import PolicySpec
from toolhub.access.kinds import ROLES
from toolhub.access.models import Agent
from toolhub.access.specs import RoleSpec
from toolhub.common.api.configuration import ManagementView
from toolhub.common.api.schema import build_json_body_schema, register_struct_schema
from toolhub.common.errors import Invalid, Problem
from toolhub.common.exact_json import to_builtins
from toolhub.common.specs import SpecStruct
from toolhub.execution.models import CallEntry
from toolhub.policy.services import POLICIES
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.simulation.explanations import Explanation, Question, explain_hypothetical_call, explain_recorded_call
from toolhub.simulation.least_privilege import RoleSuggestion, parse_days, suggest_role
from toolhub.simulation.replay import Replay, replay_on_worker


class Draft(SpecStruct, kw_only=True, frozen=True):
    role: RoleSpec | None = None
    approval_policy: PolicySpec | None = None
    policy: BusinessPolicySpec | None = None


class ReplayViewSet(ManagementView):
    required_permission = "may_configure"

    @extend_schema(request=build_json_body_schema(Draft), responses={200: register_struct_schema(Replay)})
    def create(self, request: Request) -> Response:
        draft = Draft.parse(request.data)
        specs = {ROLES: draft.role, APPROVAL_POLICIES: draft.approval_policy, POLICIES: draft.policy}
        match [(kind, spec) for kind, spec in specs.items() if spec]:
            case [(kind, spec)]:
                return Response(to_builtins(replay_on_worker(kind, spec, self.permissions)))
        raise Invalid(Problem((), _("Send one of role, approval_policy and policy.")))


class ExplanationViewSet(ManagementView):
    required_permission = "may_configure"
    queryset = CallEntry.objects.all()

    @extend_schema(request=build_json_body_schema(Question), responses={200: register_struct_schema(Explanation)})
    def create(self, request: Request) -> Response:
        return Response(
            to_builtins(explain_hypothetical_call(Question.parse(request.data), self.permissions).explanation)
        )

    @extend_schema(responses={200: register_struct_schema(Explanation)})
    def retrieve(self, request: Request, pk: Any) -> Response:
        """For a recorded call, by its id."""
        return Response(to_builtins(explain_recorded_call(self.get_object(), self.permissions).explanation))


class RoleSuggestionViewSet(ManagementView):
    required_permission = "may_configure"
    queryset = Agent.objects.all()
    lookup_field = "name"

    @extend_schema(parameters=[OpenApiParameter("days", int)], responses={200: register_struct_schema(RoleSuggestion)})
    def retrieve(self, request: Request, name: str) -> Response:
        """The narrowest role that allows the recorded successful calls of the agent with this name."""
        return Response(to_builtins(suggest_role(name, parse_days(request.query_params.get("days")), self.permissions)))
