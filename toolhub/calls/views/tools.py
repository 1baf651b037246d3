"""The panels of a tool's page that use the call path: test calls and health."""

import math
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from audit.models import Call
from registry.kinds import TOOLS
from toolhub.access.grants import GrantSet
from toolhub.access.keys import MAX_SUBJECT_LENGTH
from toolhub.access.models import Agent, Role
from toolhub.common.console.configuration import KindPage
from toolhub.common.errors import NotFound
from toolhub.common.exact_json import encode_json
from toolhub.common.shapes import Shape
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.coordination.breakers import get_breaker_state, reset_breaker
from toolhub.execution.pipeline.replies import build_call_reply
from toolhub.execution.services import sync_bridge

SAMPLE_SIZE = 1000
MIN_SAMPLE_SIZE = 20


class ToolTestPanel(KindPage):
    kind = TOOLS
    page_name = "try"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if self.target.live is None:
            return super().get_context_data(**kwargs)
        spec = self.target.live.spec
        granting_roles = {role.name for role in Role.objects.all() if GrantSet([role.spec]).get_effective_grants(spec)}
        agents = [agent.name for agent in Agent.objects.all() if granting_roles.intersection(agent.spec.roles)]
        example = Shape(spec.parameters).example
        return super().get_context_data(**kwargs) | {
            "spec": spec,
            "agents": agents,
            "example": msgspec.json.format(encode_json(example)).decode(),
        }

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        agent, subject, arguments = (request.POST.get(field, "") for field in ("agent", "subject", "arguments"))
        subject = escape_unstorable(subject.strip())[:MAX_SUBJECT_LENGTH]
        try:
            call_result = sync_bridge.run_on_event_loop(
                request,
                sync_bridge.run_trial_call,
                actor=self.actor,
                agent=agent,
                subject=subject,
                tool=name,
                arguments=arguments,
            )
        except NotFound as error:
            return self.render_page(error=error)
        return self.render_page(reply=build_call_reply(call_result))


class ToolHealthPanel(KindPage):
    kind = TOOLS
    page_name = "health"
    required_permission, write_permission = "may_view", "may_configure"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        name = self.target.name
        recent = Call.objects.filter(tool=name).order_by("-id").values_list("upstream_ms", "attempts", "status")
        latencies_ms = sorted(
            ms for ms, attempts, status in recent[:SAMPLE_SIZE] if attempts == 1 and status != "error"
        )
        context: dict[str, Any] = {
            "breaker": get_breaker_state(name),
            "sample": len(latencies_ms),
            "needed": MIN_SAMPLE_SIZE,
        }
        if len(latencies_ms) >= MIN_SAMPLE_SIZE:
            p99 = latencies_ms[math.ceil(len(latencies_ms) * 0.99) - 1]
            context |= {"median": latencies_ms[len(latencies_ms) // 2], "p99": p99, "suggested_ms": math.ceil(2 * p99)}
        return super().get_context_data(**kwargs) | context

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        reset_breaker(actor=self.actor, tool=name)
        return self.redirect_to_referrer(_("The circuit breaker is closed again."))
