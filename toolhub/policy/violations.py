"""Indexes the violations in finished calls, behind the call path, and counts them."""

from contextlib import suppress

import msgspec
from django.db.models import Count, Q, QuerySet

from audit.consumers import IN_SPAN, Span, consume_batch, fetch_rows
from audit.reason_codes import POLICY_RULE_REASONS, ReasonCode
from audit.records import Decision
from toolhub.policy.models import BusinessPolicy, Violation

CONSUMER = "violations"
_SELECT_CALLS = f"""
    SELECT c.id, agent, tool, source, model, body FROM audit_call c,
        LATERAL (SELECT body FROM audit_callpayload WHERE id = c.id LIMIT 1) payload
    WHERE {IN_SPAN} AND strpos(body, '"reason":"{ReasonCode.POLICY_RULE}') > 0
"""


class _Decisions(msgspec.Struct):
    decisions: list[Decision] = []


def index_next_batch() -> bool:
    return consume_batch(CONSUMER, ["audit_call"], _index_span)


def count_violations(violations: QuerySet[Violation]) -> dict[tuple[str, str], tuple[int, int]]:
    """Return the enforced and the monitored count for each policy and rule."""
    rows = violations.values("policy", "rule").annotate(
        enforced=Count("call_id", filter=Q(is_enforced=True)), monitored=Count("call_id", filter=Q(is_enforced=False))
    )
    return {(row["policy"], row["rule"]): (row["enforced"], row["monitored"]) for row in rows}


def _index_span(span: Span) -> None:
    violations = []
    for call_id, agent, tool, source, model, body in (
        fetch_rows(_SELECT_CALLS, span) if BusinessPolicy.objects.exists() else ()
    ):
        # A body that was tampered with must not stop the index.
        with suppress(msgspec.DecodeError, KeyError):
            violations += [
                Violation(
                    policy=decision.params["policy"],
                    rule=decision.params["name"],
                    call_id=call_id,
                    is_enforced=decision.enforced,
                    agent=agent,
                    tool=tool,
                    source=source,
                    model=model,
                )
                for decision in msgspec.json.decode(body, type=_Decisions).decisions
                if decision.reason in POLICY_RULE_REASONS
            ]
    Violation.objects.bulk_create(violations, batch_size=2000, ignore_conflicts=True)
