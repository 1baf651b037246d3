"""Generates two weeks of synthetic calls with one incident. Each call is recorded with the entry point "demo"."""

import math
import random
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, cast

from django.db import transaction
from django.utils import timezone

from approvals.models import ApprovalRequest, ApprovalState
from approvals.proof import compute_request_mac
from approvals.specs import ONE_REVIEWER
from audit.consumers import drain_backlog
from audit.models import Usage
from audit.partitions import ensure_partitions
from audit.records import CallMetadata, Error, FieldError, Payload
from registry.models import Tool
from toolhub.access.models import REVIEWERS, Agent
from toolhub.common.ids import generate_id_at
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.demo.state import AGENT
from toolhub.execution.domain.requests import AuditRecord
from toolhub.execution.storage.calls import insert_finished_calls
from toolhub.insights.baselines import detect_anomalies
from toolhub.insights.rollups import aggregate_next_batch

DAYS = 14
_INCIDENT_AGE, _INCIDENT_DURATION = timedelta(hours=5), timedelta(minutes=35)
_INCIDENT_CONVERSATION_COUNT = 12
_MODELS = ("demo-large", "demo-large", "demo-small")
# For each tool: its probability per conversation, its median upstream latency in ms, and the user's request.
_TOOL_PROFILES = {
    "query_user_orders": (0.9, 45, "Where is my parcel?"),
    "get_order": (0.6, 30, "Tell me more about that order."),
    "query_user_coupons": (0.25, 20, "Do I have any coupons?"),
    "refund_order": (0.12, 320, "I want my money back."),
    "issue_coupon": (0.06, 90, "That was very late."),
    "send_message": (0.2, 140, "Send me a confirmation."),
}


class _HistoryGenerator:
    def __init__(self) -> None:
        self.rng, self.agent = random.Random(7), Agent.get_by_name(AGENT, ALL_PERMISSIONS)
        self.tools = {tool.name: tool for tool in Tool.objects.select_related("live")}
        self.records: list[AuditRecord] = []
        self.requests: list[ApprovalRequest] = []
        self.usage: list[Usage] = []

    def add_conversation(self, at: datetime, *, is_incident: bool) -> None:
        rng = self.rng
        caller_fields = {
            "subject": f"c-{rng.randrange(2000, 2400)}",
            "conversation": f"generated-{len(self.usage)}",
            "model": rng.choice(_MODELS),
        }
        tokens = rng.randrange(1500, 6000)
        cost = Decimal(tokens * (4 if caller_fields["model"] == "demo-large" else 1)) / 10**6
        self.usage.append(
            Usage(
                id=generate_id_at(at),
                at=at,
                agent=AGENT,
                input_tokens=tokens,
                output_tokens=tokens // 12,
                cost=cost,
                **caller_fields,
            )
        )
        for name in (name for name, (probability, *_rest) in _TOOL_PROFILES.items() if rng.random() < probability):
            # During the incident, the orders service times out and the agent retries repeatedly.
            is_failing = is_incident and name == "query_user_orders"
            for _attempt in range(rng.randrange(15, 40) if is_failing else 1):
                at += timedelta(seconds=rng.uniform(2, 6))
                self._add_call(
                    at,
                    name,
                    caller_fields,
                    "timeout"
                    if is_failing and rng.random() < 0.85
                    else self._sample_error_code(name, caller_fields["model"]),
                )

    def _sample_error_code(self, name: str, model: str) -> str:
        error_probabilities = {
            "invalid_arguments": 0.015 if model == "demo-large" else 0.06,
            "forbidden": 0.012,
            "upstream_error": 0.02 if name == "send_message" else 0.003,
        }
        return next((code for code, probability in error_probabilities.items() if self.rng.random() < probability), "")

    def _add_call(self, at: datetime, name: str, caller_fields: dict[str, str], code: str) -> None:
        rng, spec, (_probability, median_ms, request_text) = self.rng, self.tools[name].spec, _TOOL_PROFILES[name]
        values = {
            "user_id": caller_fields["subject"],
            "order_id": f"A-{rng.randrange(4000, 9000)}",
            "order_status": rng.choices(["shipped", "paid", "pending", "finished"], [8, 4, 2, 1])[0],
            "amount": round(rng.lognormvariate(4.9, 1), 2),
            "text": "Your order is on its way.",
        }
        arguments = {field: values[field] for field in spec.parameters["properties"] if field in values}
        cached = not code and bool(spec.cache_ttl_s) and rng.random() < 0.3
        attempts = (
            0
            if cached or code in ("invalid_arguments", "forbidden")
            else 4
            if code == "timeout"
            else 1 + (not spec.writes and rng.random() < 0.01)
        )
        upstream_ms = round(attempts * (3000 if code == "timeout" else median_ms * rng.lognormvariate(0, 0.45)), 3)
        metadata = CallMetadata(
            id=generate_id_at(at),
            at=at,
            door="demo",
            agent=AGENT,
            agent_id=self.agent.pk,
            tool=name,
            version=1,
            source="shop",
            write=spec.writes,
            subject=caller_fields["subject"],
            conversation=caller_fields["conversation"],
            model=caller_fields["model"],
            attempts=attempts,
            cached=cached,
            upstream_ms=float(upstream_ms),
            duration_ms=round(upstream_ms + rng.lognormvariate(2 if spec.writes else 0.6, 0.3), 3),
            cost=Decimal(repr(spec.cost)) * bool(attempts),
        )
        payload = Payload(
            request=request_text,
            arguments_sent=arguments,
            arguments=arguments,
            passed=list(arguments),
            version_id=self.tools[name].live_id,
        )
        if not code and name == "refund_order" and cast(float, values["amount"]) > 500:
            code = self._add_approval_request(metadata, arguments)
        metadata.status, metadata.error_code, payload.content = (
            "error" if code else "success",
            code,
            "Generated history: there is no real result.",
        )
        if code:
            payload.error = Error(code, payload.content)
        if code == "invalid_arguments":
            invalid_field = list(arguments)[-1]
            payload.arguments, payload.arguments_sent = None, arguments | {invalid_field: ["on its way"]}
            payload.error = Error(code, payload.content, fields=[FieldError(invalid_field, "has the wrong type.")])
        self.records.append(AuditRecord(metadata, payload))

    def _add_approval_request(self, metadata: CallMetadata, arguments: dict[str, Any]) -> str:
        approval_delay, is_rejected = (
            timedelta(minutes=min(self.rng.lognormvariate(1.8, 0.9), 50)),
            self.rng.random() < 0.2,
        )
        self.requests.append(
            ApprovalRequest(
                **{
                    name: getattr(metadata, name)
                    for name in ("id", "at", "agent", "subject", "conversation", "tool", "source", "version")
                },
                summary="Refund {amount} on order {order_id} (generated)".format(**arguments),
                state=ApprovalState.REJECTED if is_rejected else ApprovalState.APPROVED,
                decided_at=metadata.at + approval_delay,
                expires_at=metadata.at + timedelta(days=1),
                arguments=arguments,
                reasons=[],
                users_comment="",
                barred=[],
                stage_list=[ONE_REVIEWER.to_document()],
                groups=[REVIEWERS],
            )
        )
        metadata.duration_ms += approval_delay / timedelta(milliseconds=1)
        if is_rejected:
            metadata.attempts, metadata.upstream_ms, metadata.cost = 0, 0.0, Decimal(0)
        return "rejected" if is_rejected else ""


def generate_history() -> None:
    generator, now = _HistoryGenerator(), timezone.now()
    at, incident_start = now - timedelta(days=DAYS), now - _INCIDENT_AGE
    ensure_partitions(at)
    while at < now - timedelta(minutes=3):
        generator.add_conversation(at, is_incident=False)
        # The daily cycle is phased so that the incident occurs at peak load.
        load_factor = (1 + 0.75 * math.cos((at - incident_start) / timedelta(days=1) * 2 * math.pi)) * (
            0.6 if at.weekday() > 4 else 1
        )
        at += timedelta(seconds=generator.rng.expovariate(load_factor / 240))
    # Space the conversations evenly, so that the incident is the same for any date and time.
    for index in range(_INCIDENT_CONVERSATION_COUNT):
        generator.add_conversation(
            incident_start + _INCIDENT_DURATION * index / _INCIDENT_CONVERSATION_COUNT, is_incident=True
        )
    for request in generator.requests:
        request.stamp = compute_request_mac(request)
    with transaction.atomic():
        ApprovalRequest.objects.bulk_create(generator.requests)
        Usage.objects.bulk_create(generator.usage)
        insert_finished_calls(generator.records)
    drain_backlog(aggregate_next_batch)
    # Run the real anomaly detector, so that it raises the alert for the incident.
    for minutes in (-5, 50):
        detect_anomalies((incident_start + timedelta(minutes=minutes)).timestamp())
