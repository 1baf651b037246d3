"""Builds the result of a paused or finished run, which reports the state of each step to the model."""

from collections.abc import Callable
from http import HTTPStatus

from django.utils.translation import gettext as _

from audit.models import ErrorCode
from audit.records import Error
from registry.graphs import find_referenced_fields
from toolhub.common.rules.engine import RuleError
from toolhub.execution.domain.call import CallContext
from toolhub.execution.pipeline.steps.attempts import UpstreamOutcome
from toolhub.execution.pipeline.steps.field_filter import FieldFilter
from toolhub.execution.pipeline.steps.finalize import finalize_call
from toolhub.execution.pipeline.steps.rendering import append_notices, limit_notices
from toolhub.execution.pipeline.steps.result_redaction import redact_outcome
from toolhub.redaction.rules import mask_value
from toolhub.workflows.progress import RunProgress, evaluate_rule


def summarize_run(progress: RunProgress, filter_text: Callable[[str], str]) -> str:
    accepted_steps = {
        label.partition("#")[0]
        for label, record in progress.effective_records.items()
        if record.payload.upstream and record.payload.upstream.status == HTTPStatus.ACCEPTED
    }
    states = {
        name: "accepted" if state == "done" and name in accepted_steps else state
        for name, state in progress.states.items()
    }
    headings = {
        "done": _("Done: {steps}."),
        "accepted": _("Accepted by the service, but not finished: {steps}."),
        "undone": _("Done and then undone: {steps}."),
        "running": _("Partly done: {steps}."),
        "waiting": _("Waiting: {steps}."),
        "skipped": _("Skipped: {steps}."),
        "not_run": _("Not run: {steps}."),
    }
    lines = [
        heading.format(steps=", ".join(names))
        for state, heading in headings.items()
        if (names := [step.id for step in progress.steps if step.tool and states[step.id] == state])
    ]
    if completed_items := [
        label
        for label in progress.effective_records
        if progress.states[label.partition("#")[0]] in ("failed", "running")
    ]:
        lines.append(_("Of the items, these were done: {steps}.").format(steps=", ".join(completed_items)))
    if progress.uncompensated_labels:
        lines.append(_("These could not be undone: {steps}.").format(steps=", ".join(progress.uncompensated_labels)))
    lines += [
        _("The step {step} failed: {why}").format(step=name, why=filter_text(error.message))
        for name, error in progress.errors.items()
    ]
    return " ".join(lines)


def _build_text_filter(call: CallContext, progress: RunProgress) -> Callable[[str], str]:
    """Return a filter that applies the workflow's `hide_fields` to text quoted from its steps."""
    if not call.payload.hidden_fields:
        return str
    results = [record.payload.data for record in progress.records.values()]
    return FieldFilter(call.payload.hidden_fields, results).filter_text


def _list_step_notices(call: CallContext, progress: RunProgress, filter_text: Callable[[str], str]) -> list[str]:
    return limit_notices(
        [
            call.secrets.scrub_text(_("Step {step}: {notice}").format(step=label, notice=filter_text(notice)))
            for label, record in progress.effective_records.items()
            for notice in record.payload.notices
        ]
    )


def record_pause(call: CallContext, progress: RunProgress, *, is_stopping: bool) -> None:
    pending_messages = " ".join(record.payload.content for record in progress.waiting[:3])
    advice = _("The workflow goes on by itself. Do not send it again. Check on it by its id, {id}.")
    if is_stopping:
        advice = _("The workflow starts no further step, and ends once that is known. Check on it by its id, {id}.")
    summary = summarize_run(progress, _build_text_filter(call, progress))
    call.payload.content = call.secrets.scrub_text(f"{summary} {pending_messages} {advice.format(id=call.metadata.id)}")
    call.payload.data = {"steps": progress.states, "waiting_for": [record.metadata.id for record in progress.waiting]}


def finalize_run(call: CallContext, progress: RunProgress, output: str | None, *, stop_code: str) -> None:
    """`stop_code` is the error code of a run that was cancelled or denied, and otherwise empty."""
    payload, filter_text = call.payload, _build_text_filter(call, progress)
    summary = mask_value(call.redaction.results, call.secrets.scrub_text(summarize_run(progress, filter_text)))
    notices = _list_step_notices(call, progress, filter_text)
    payload.labels = sorted({label for record in progress.records.values() for label in record.payload.labels})
    if not (stop_code or progress.failures):
        try:
            data = (
                evaluate_rule(output, progress.build_variables(find_referenced_fields(output, "steps")))
                if output
                else progress.outputs
            )
        except RuleError as error:
            data, summary = None, f"{summary} {_('Its output could not be worked out: {why}').format(why=error)}"
        finalize_call(call, redact_outcome(call, UpstreamOutcome("up", data, notices=notices)))
        payload.content = f"{summary}\n{payload.content}"
        return
    payload.partly_done = any(record.metadata.write for record in progress.effective_records.values())
    payload.data = {"steps": progress.states}
    code = stop_code or progress.errors[progress.failures[0].id].code
    advice = _("Tell the user what was and was not done. POST /api/v1/calls/{id}/resume goes on from here.")
    status_message = _("The workflow was cancelled.") if stop_code else _("The workflow stopped.")
    if stop_code not in ("", ErrorCode.CANCELLED):
        status_message = _("The workflow stopped, because an administrator's change no longer allows it.")
        advice = _(
            "Tell the user what was and was not done. "
            "If it is allowed again, POST /api/v1/calls/{id}/resume goes on from here."
        )
    call.set_error(
        Error(code, append_notices(f"{status_message} {summary} {advice.format(id=call.metadata.id)}", notices))
    )
