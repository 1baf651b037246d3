"""Rate limits, budgets, queue capacity, and the warning for a model that repeats a rejected call."""

import math
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.reason_codes import ReasonCode
from audit.records import PREVIEW, Charge, Error
from toolhub.common.canonical_json import encode_canonical_json
from toolhub.common.encryption import compute_keyed_digest
from toolhub.common.errors import Unavailable
from toolhub.execution.domain.call import CallContext
from toolhub.execution.domain.rejections import CallRejected
from toolhub.execution.domain.requests import CallRequest
from toolhub.execution.models import CallStage
from toolhub.execution.pipeline.steps.authorize import build_missing_header_rejection
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.storage.budgets import BudgetCharge
from toolhub.execution.storage.keys import IMPLICIT_CONVERSATION_IDLE

_NAMED_CONVERSATION_IDLE = timedelta(days=90)


async def check_rate_limits(coordination: Coordination, call: CallContext) -> None:
    agent, metadata = call.caller.agent.spec, call.metadata
    limits = {("tool", metadata.tool): call.tool.spec.rate_limit}
    if not call.is_inner:
        limits["agent", str(metadata.agent_id)] = agent.rate_limit
        # Erasure reads the subject after the first colon.
        origin = metadata.subject_origin.replace(":", "/")
        limits["subject", f"{metadata.agent_id}{origin}:{metadata.subject}"] = (
            agent.subject_rate_limit if metadata.subject else None
        )
        if ("throttle", metadata.agent) in call.snapshot.switches:
            limits["agent", str(metadata.agent_id)] = min(filter(None, [agent.throttled_rate_limit, agent.rate_limit]))
    windows = [(scope, name, limit) for (scope, name), limit in limits.items() if limit]
    if not windows:
        return
    if exceeded := await coordination.admission.check_rate_limits(
        metadata.id, [(f"{scope}:{name}", limit) for scope, name, limit in windows]
    ):
        (scope, _name, limit), wait_s = windows[exceeded[0]], math.ceil(exceeded[1])
        call.record_decision("refused", ReasonCode(f"{scope}_rate_limit"), limit=str(limit))
        reason = {
            "tool": _("This tool takes at most {limit} calls a minute."),
            "agent": _("You may make at most {limit} calls a minute."),
            "subject": _("You may make at most {limit} calls a minute for one user."),
        }[scope]
        raise CallRejected(
            ErrorCode.RATE_LIMITED, f"{reason.format(limit=limit)} {describe_retry_delay(wait_s)}", retry_after_s=wait_s
        )


async def charge_budgets(stores: Stores, call: CallContext) -> None:
    agent = call.caller.agent.spec
    budget_charges = []
    if call.metadata.door == PREVIEW:
        return
    if agent.max_calls_per_conversation is not None or agent.max_cost_per_conversation is not None:
        budget_charges.append(_build_conversation_charge(call))
    if agent.max_cost_per_day is not None:
        charge = Charge(f"day:{call.metadata.agent_id}:{call.metadata.at:%Y-%m-%d}", 0, get_call_cost(call))
        budget_charges.append(
            BudgetCharge(charge, max_cost=_to_decimal(agent.max_cost_per_day), idle_timeout=timedelta(days=2))
        )
    if not budget_charges:
        return
    exceeded_charge = await stores.budgets.charge_budgets(budget_charges)
    if exceeded_charge is None:
        call.payload.charges = [budget_charge.charge for budget_charge in budget_charges]
    elif exceeded_charge.charge.budget.startswith("day:"):
        call.record_decision("refused", ReasonCode.DAILY_BUDGET)
        midnight = datetime.combine(call.metadata.at.date() + timedelta(days=1), time(), UTC)
        message = _("Your budget for today does not cover this call. Nothing ran. It starts afresh at 00:00 UTC.")
        wait_s = math.ceil((midnight - call.metadata.at).total_seconds())
        raise CallRejected(ErrorCode.BUDGET_EXHAUSTED, message, retry_after_s=wait_s)
    else:
        call.record_decision("refused", ReasonCode.CONVERSATION_BUDGET)
        message = _(
            "This conversation has used up its budget of calls or cost. Nothing ran. "
            "Answer with what you have, and tell the user that a new conversation is needed for more."
        )
        raise CallRejected(ErrorCode.BUDGET_EXHAUSTED, message)


async def refund_unspent(stores: Stores, call: CallContext, *, calls: bool = False) -> None:
    """Refund the charges of a call that cost nothing. A lost refund only overcounts the budget."""
    if call.payload.charges and not call.metadata.cost:
        with suppress(Unavailable):
            await stores.budgets.refund_charges(call.payload.charges, calls=calls)
        call.payload.charges = []


async def check_queue_capacity(stores: Stores, call: CallContext, stage: CallStage) -> None:
    if not await stores.backlog.reserve_capacity(stage, call.metadata.source, call.source.spec.max_queued):
        raise reject_saturated_source(call)


def reject_saturated_source(call: CallContext) -> CallRejected:
    call.record_decision("refused", ReasonCode.SOURCE_SATURATED)
    message = _("Too many calls are waiting for the service behind this tool.")
    return CallRejected(ErrorCode.RATE_LIMITED, f"{message} {describe_retry_delay(5)}", retry_after_s=5)


async def warn_if_repeated(coordination: Coordination, call: CallContext, request: CallRequest, error: Error) -> None:
    """Append a warning to `error` after repeated rejections. They have no side effects, so the error code is kept."""
    if error.retryable or call.is_inner:
        return
    metadata = call.metadata
    arguments_text = ascii(request.arguments)
    identity = compute_keyed_digest(
        "refusals",
        encode_canonical_json(
            [metadata.agent_id, metadata.subject_key, metadata.conversation, metadata.tool, arguments_text]
        ),
    )
    count = await coordination.admission.count_repeat(identity)
    if count > call.caller.agent.spec.max_repeated_failures:
        error.message += " " + describe_repeated_failures(count)
        call.record_decision("refused", ReasonCode.REPEATED_FAILURES)


def describe_repeated_failures(count: int) -> str:
    message = _("This same call has now failed {count} times. Stop sending it: change it, or ask the user for help.")
    return message.format(count=count)


def describe_retry_delay(seconds: float) -> str:
    return _("Nothing ran. Try again in {seconds} s.").format(seconds=math.ceil(seconds))


def get_call_cost(call: CallContext) -> Decimal:
    return Decimal(repr(call.tool.spec.cost))


def _build_conversation_charge(call: CallContext) -> BudgetCharge:
    agent, metadata = call.caller.agent.spec, call.metadata
    if not (metadata.subject or metadata.conversation):
        call.record_decision("refused", ReasonCode.BUDGET_UNSCOPED)
        raise build_missing_header_rejection("Toolhub-Conversation")
    budget = "conversation:" + compute_keyed_digest(
        "budgets", encode_canonical_json([metadata.agent_id, metadata.subject_key, metadata.conversation])
    )
    return BudgetCharge(
        Charge(budget, 0 if call.is_inner else 1, get_call_cost(call)),
        max_calls=agent.max_calls_per_conversation,
        max_cost=_to_decimal(agent.max_cost_per_conversation),
        idle_timeout=_NAMED_CONVERSATION_IDLE if metadata.conversation else IMPLICIT_CONVERSATION_IDLE,
    )


def _to_decimal(amount: float | None) -> Decimal | None:
    return None if amount is None else Decimal(repr(amount))
