"""Schedules a worker's workflow runs: starts, pauses and ends them, renews their leases, and claims ready runs."""

import logging
import time
from datetime import UTC, datetime

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.records import Error
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import NotFound, Unavailable
from toolhub.common.exact_json import decode_json
from toolhub.common.ids import generate_id
from toolhub.common.templating import as_text
from toolhub.execution.domain.call import CallContext, Lease
from toolhub.execution.domain.languages import use_agent_language
from toolhub.execution.domain.plan_tools import PLAN, PLAN_TOOLS, Plan
from toolhub.execution.domain.requests import get_recorded_arguments
from toolhub.execution.domain.stored_payloads import build_open_payload
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.steps.arguments import set_arguments
from toolhub.execution.worker.runner import restore_call
from toolhub.redaction.rules import mask_value
from toolhub.workflows import results
from toolhub.workflows.driver import RunExecutor
from toolhub.workflows.revocation import RevocationWatcher

LEASE_S = 4
MAX_CONCURRENT_RUNS = 1000
_LEASE = f"now() + interval '{LEASE_S} s'"
# The run has its own lease, so the sweep for lost calls must never recover its call.
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_BEGIN = f"""
    INSERT INTO workflows_run (id, subject, encrypted_plan, resumes, kept, driver, leased_until)
    VALUES (%s, %s, %s, %s, %s, %s, {_LEASE}) ON CONFLICT DO NOTHING RETURNING id
"""
_CLAIM = f"""
    UPDATE workflows_run SET driver = %s, leased_until = {_LEASE}, waits_for = '{{}}' WHERE id IN (
        SELECT id FROM execution_opencall JOIN workflows_run r USING (id)
        WHERE stage = 'sending' AND leased_until <= now() AND (waits_for = '{{}}' OR EXISTS (
            SELECT FROM unnest(waits_for) awaited
            WHERE NOT EXISTS (SELECT FROM execution_opencall WHERE id = awaited)
                AND NOT EXISTS (SELECT FROM execution_unknownoutcome WHERE id = awaited AND state = 'open')
        )) LIMIT %s FOR UPDATE OF r SKIP LOCKED
    ) RETURNING id::text, encrypted_plan, kept, is_cancelled
"""
_RENEW = f"""
    UPDATE workflows_run SET leased_until = {_LEASE} WHERE id = ANY(%s::uuid[]) AND driver = %s
    RETURNING id::text, is_cancelled
"""
_RELEASE = """
    WITH run AS (
        UPDATE workflows_run SET driver = NULL, leased_until = now(), states = %(states)s,
            waits_for = CASE WHEN is_cancelled = %(is_cancelled)s THEN %(waits_for)s::uuid[] ELSE '{}' END
        WHERE id = %(id)s AND driver = %(driver)s RETURNING id
    )
    UPDATE execution_opencall c SET body = %(body)s FROM run WHERE c.id = run.id
"""
_END = "UPDATE workflows_run SET kept = %s, states = %s WHERE id = %s AND driver = %s RETURNING id"
_REPLACE_PLAN = "UPDATE workflows_run SET encrypted_plan = %s WHERE id = %s"


logger = logging.getLogger(__name__)


class WorkflowScheduler:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._runtime, self._fetch = (
            pipeline,
            pipeline.runtime,
            pipeline.runtime.stores.database.fetch_rows,
        )
        self._worker_id = generate_id()
        self._drivers: dict[str, RunExecutor] = {}
        pipeline.runner.start_workflow = self._start_run
        self._runtime.tasks.schedule_periodic_task(0.25, self._renew_and_claim_runs)
        self._runtime.tasks.schedule_periodic_task(0.25, RevocationWatcher(pipeline).check_open_runs)

    async def _start_run(self, call: CallContext) -> bool:
        metadata, lease_deadline = call.metadata, time.monotonic() + LEASE_S
        is_plan = metadata.tool in PLAN_TOOLS
        plan = Plan.load(call.arguments) if is_plan else Plan(steps=call.tool.spec.steps, output=call.tool.spec.output)
        retained_calls = await self._fetch_inherited_calls(call, plan) if call.payload.resumes else "{}"
        row = [
            metadata.id,
            metadata.subject,
            encrypt_value(plan),
            call.payload.resumes or None,
            retained_calls,
            self._worker_id,
        ]
        is_owner = retained_calls is not None and bool(await self._fetch(_BEGIN, row))
        if not (is_owner or await self._fetch("SELECT id FROM workflows_run WHERE id = %s", [metadata.id])):
            message = _("That run was resumed before, or its workflow has changed since. Nothing ran.")
            call.set_error(Error(ErrorCode.DUPLICATE.value, message))
            await self._pipeline.runner.finish_call(call)
            return True
        call.lease = Lease(generate_id(), _NEVER)
        if not await self._runtime.stores.calls.claim_call(call):
            return False
        if is_owner:
            driver = RunExecutor(self._pipeline, call, plan, is_cancelled=False, valid_until=lease_deadline)
            self._runtime.tasks.spawn_task(self._execute_run(driver, retained_calls or "", is_new=True))
        return True

    async def _fetch_inherited_calls(self, call: CallContext, plan: Plan) -> str | None:
        for earlier_plan, retained_calls in await self._fetch(
            "SELECT encrypted_plan, kept FROM workflows_run WHERE id = %s", [call.payload.resumes]
        ):
            if Plan.load(decrypt_value(earlier_plan)) in (
                plan,
                call.metadata.tool in PLAN_TOOLS and plan.strip_values(),
            ):
                return str(retained_calls)
        return None

    async def _renew_and_claim_runs(self) -> None:
        lease_deadline = time.monotonic() + LEASE_S
        for pk, is_cancelled in (
            await self._fetch(_RENEW, [list(self._drivers), self._worker_id]) if self._drivers else ()
        ):
            if driver := self._drivers.get(pk):
                driver.valid_until, driver.is_cancelled = lease_deadline, is_cancelled
        capacity = 0 if self._runtime.tasks.is_stopping else max(0, MAX_CONCURRENT_RUNS - len(self._drivers))
        for pk, *columns in await self._fetch(_CLAIM, [self._worker_id, min(capacity, 100)]):
            if pk not in self._drivers:
                self._runtime.tasks.spawn_task(self._resume_run(pk, lease_deadline, *columns))

    async def _resume_run(
        self, pk: str, lease_deadline: float, plan: str, retained_calls: str, is_cancelled: bool
    ) -> None:
        configuration = self._runtime.stores.configuration
        if (stored_call := await self._runtime.stores.calls.load_open_call(pk)) is None:
            return
        call = restore_call(stored_call, await configuration.get_snapshot())
        call.lease, call.may_have_taken_effect = Lease(stored_call.fence), False
        try:
            call.tool = PLAN_TOOLS.get(call.metadata.tool) or await configuration.fetch_tool_version(
                call.payload.version_id
            )
        except NotFound:
            call.tool, is_cancelled = PLAN_TOOLS[PLAN], True
        set_arguments(call, get_recorded_arguments(call.record) or {})
        driver = RunExecutor(
            self._pipeline, call, Plan.load(decrypt_value(plan)), is_cancelled=is_cancelled, valid_until=lease_deadline
        )
        await self._execute_run(driver, retained_calls, is_new=False)

    async def _execute_run(self, driver: RunExecutor, retained_calls: str, *, is_new: bool) -> None:
        """Advance the run until it pauses or ends. After an outage, the lease expires and the run is claimed again."""
        run_id = driver.call.metadata.id
        if self._drivers.setdefault(run_id, driver) is not driver:
            return
        try:
            await driver.load_progress(decode_json(retained_calls), is_new=is_new)
            with use_agent_language(driver.call.caller):
                await (self._finish_run if await driver.advance_run() else self._release_run)(driver)
        except Unavailable:
            raise
        except Exception:
            # End the run, because every retry would fail in the same way.
            logger.exception("Run %s failed unexpectedly", run_id)
            message = _(
                "The workflow could not go on. Some steps may have run. Tell the user that a person must check."
            )
            driver.call.payload.partly_done = driver.call.metadata.write
            driver.call.set_error(Error(ErrorCode.UPSTREAM_ERROR.value, message))
            await self._pipeline.runner.finish_call(driver.call)
        finally:
            del self._drivers[run_id]

    async def _release_run(self, driver: RunExecutor) -> None:
        call, progress = driver.call, driver.progress
        results.record_pause(call, progress, is_stopping=driver.is_stopping)
        waits_for = [] if driver.is_interrupted else [record.metadata.id for record in progress.waiting]
        parameters = {
            "id": call.metadata.id,
            "driver": self._worker_id,
            "is_cancelled": driver.is_cancelled,
            "waits_for": waits_for,
        }
        await self._fetch(
            _RELEASE, parameters | {"states": as_text(progress.states), "body": as_text(build_open_payload(call))}
        )

    async def _finish_run(self, driver: RunExecutor) -> None:
        call, progress = driver.call, driver.progress
        is_complete = all(state in ("done", "skipped") for state in progress.states.values())
        # A step that was rejected by a denial counts as skipped under `on_failure: skip`.
        is_incomplete = not is_complete or bool(driver.denial_code and progress.errors)
        stop_code = driver.denial_code or (ErrorCode.CANCELLED.value if driver.is_cancelled else "")
        results.finalize_run(call, progress, driver.plan.output, stop_code=stop_code if is_incomplete else "")
        retained_calls = {label: record.metadata.id for label, record in progress.inheritable_records.items()}
        if await self._fetch(
            _END, [as_text(retained_calls), as_text(progress.states), call.metadata.id, self._worker_id]
        ):
            await self._pipeline.runner.finish_call(call)
            # Only after the call has finished, because a worker that reclaims the run needs the whole plan.
            if _has_redacted_plan(call):
                await self._fetch(_REPLACE_PLAN, [encrypt_value(driver.plan.strip_values()), call.metadata.id])


def _has_redacted_plan(call: CallContext) -> bool:
    rules = call.redaction
    return call.metadata.tool in PLAN_TOOLS and (
        rules.store_payloads == "none" or mask_value(rules.record, call.arguments) is not call.arguments
    )
