"""Console pages for workflows: the list, the editor with its diagram, and the diagram of a run."""

from contextlib import suppress
from graphlib import CycleError
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.models import CallEvent
from audit.records import STEP
from registry import tools
from registry.models import Tool
from registry.specs import WORKFLOWS, ToolSpec
from registry.tool_checks import validate_tool
from toolhub.common.console.editing import EditState, is_deleted_during_edit
from toolhub.common.console.pages import DetailPage, ListPage, Page, get_object_or_raise
from toolhub.common.documents import Document, to_yaml
from toolhub.common.encryption import decrypt_value
from toolhub.common.errors import Conflict, Invalid, NotFound, Problem, ToolhubError, raise_if_any
from toolhub.common.filters import NameFilters
from toolhub.common.kinds import NEW
from toolhub.common.rules.engine import RuleError
from toolhub.execution.domain.plan_tools import Plan
from toolhub.execution.domain.requests import Caller
from toolhub.execution.models import CallEntry
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.services import call_actions
from toolhub.execution.services.sync_bridge import run_on_event_loop
from toolhub.execution.storage.database import run_orm_in_thread
from toolhub.workflows.diagrams import build_diagram
from toolhub.workflows.models import Run
from toolhub.workflows.progress import UNDO

_EXAMPLE = """name: my_workflow
description: Say what it does, and when a model should use it.
parameters:
  type: object
  properties:
    order_id: {type: string}
  required: [order_id]
steps:
  - id: order
    tool: get_order
    arguments: {order_id: args.order_id}
"""


class WorkflowList(ListPage):
    required_permission = "may_view"
    title = gettext_lazy("Workflows")
    template_name = "workflows/list.html"
    filterset_class = NameFilters

    def get_queryset(self) -> QuerySet[Tool]:
        return Tool.filter_permitted(self.permissions).filter(source=WORKFLOWS).select_related("live")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        urls = {"new": reverse("workflow_new")} if self.permissions.has_permission("edit", source=WORKFLOWS) else {}
        return super().get_context_data(**kwargs) | {"urls": urls, "noun": _("workflow")}


class WorkflowEditor(Page):
    required_permission = "may_edit"
    template_name = "workflows/edit.html"

    def load_objects(self, name: str | None = None, **kwargs: Any) -> None:
        if name and is_deleted_during_edit(self.request, Tool, name, self.permissions):
            name = None
        self.tool = (
            get_object_or_raise(Tool.filter_permitted(self.permissions), name=name, source=WORKFLOWS) if name else None
        )
        self.title, self.breadcrumbs = name or _("New workflow"), [(_("Workflows"), reverse("workflow_list"))]

    @classmethod
    def is_repeatable(cls, request: HttpRequest) -> bool:
        # htmx posts only update the preview.
        return "HX-Request" in request.headers

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        text = _format_workflow(self.tool.definition) if self.tool else _EXAMPLE
        return self._render_editor(text, EditState.from_target(self.tool), save=False)

    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        text, state = request.POST.get("text", ""), EditState.from_post(request.POST)
        is_preview = "HX-Request" in request.headers
        if self.tool is None and state.revision != NEW and not is_preview:
            return self._render_editor(text, EditState(), save=False, was_deleted=True, status=409)
        return self._render_editor(text, state, save=not is_preview)

    def _render_editor(self, text: str, state: EditState, *, save: bool, **extra: Any) -> HttpResponse:
        diagram, problems = None, []
        try:
            document = Document(text.encode(), _("line"))
            try:
                spec = self._parse_spec(document.value)
                with suppress(RuleError, KeyError, CycleError):
                    diagram = build_diagram(spec.steps, {}, {})
                if save:
                    return self._save_or_merge(self._parse_spec(state.apply_choices(spec.to_document())), state)
                raise_if_any(
                    problem for problem in validate_tool(spec, self.permissions) if problem.path != ("source",)
                )
            except Invalid as error:
                problems = list(map(document.format_problem, error.problems))
        except ToolhubError as error:
            problems = [str(error)]
        if save:
            extra["status"] = 422
        return self.render_page(
            text=text, edit_state=state, picture=diagram, problems=problems, tool=self.tool, **extra
        )

    def _save_or_merge(self, spec: ToolSpec, state: EditState) -> HttpResponse:
        try:
            return self._save_workflow(spec, state.revision)
        except Conflict as error:
            stored = Tool.filter_permitted(self.permissions).filter(name=spec.name).first()
            if stored is None or stored.revision == state.revision:
                raise
            state, merged = state.rebase_edit(spec.to_document(), stored.definition, stored.revision)
            return self._render_editor(_format_workflow(merged), state, save=False, conflict=error, status=409)

    def _parse_spec(self, value: Any) -> ToolSpec:
        spec = ToolSpec.parse(value | {"source": WORKFLOWS} if isinstance(value, dict) else value)
        if self.tool and spec.name != self.tool.name:
            raise Invalid(Problem(("name",), _("cannot be changed, because records and other settings use it.")))
        return spec

    def _save_workflow(self, spec: ToolSpec, revision: int) -> HttpResponse:
        publishes = "publish" in self.request.POST
        save = tools.save_and_publish if publishes else tools.save_draft
        success_message = _("Saved and published.") if publishes else _("Saved.")
        changed = save(actor=self.actor, spec=spec, revision=revision)
        messages.success(self.request, success_message if changed else _("Nothing had changed."))
        return redirect(Tool.get_by_name(spec.name, self.permissions))


def _format_workflow(definition: dict[str, Any]) -> str:
    return to_yaml({key: value for key, value in definition.items() if key != "source"})


class WorkflowDiagram(Page):
    required_permission = "may_view"
    template_name = "workflows/picture.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tool = Tool.get_by_name(self.kwargs["name"], self.permissions)
        return super().get_context_data(**kwargs) | {"picture": build_diagram((tool.live or tool).spec.steps, {}, {})}


class RunPanel(DetailPage[CallEntry]):
    required_permission, write_permission = "may_view", "may_configure"
    template_name = "workflows/run.html"
    context_object_name = "call"

    def get_queryset(self) -> QuerySet[CallEntry]:
        return CallEntry.filter_permitted(self.permissions)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if (run := Run.objects.filter(pk=self.object.pk).first()) is None:
            return super().get_context_data(**kwargs)
        states, call_ids = dict(run.states), {label.partition("#")[0]: pk for label, pk in run.kept.items()}
        for step_call in CallEntry.objects.filter(parent_id=run.pk, door=STEP).defer("body").order_by("id"):
            if not (name := step_call.idempotency_key.partition("/")[2].partition("#")[0]).startswith(UNDO):
                call_ids[name] = step_call.pk
                if self.object.status == "pending":
                    is_waiting = step_call.stage == "held" or step_call.error_code == "outcome_unknown"
                    states[name] = (
                        "waiting"
                        if is_waiting
                        else {"pending": "running", "error": "failed"}.get(step_call.status, "done")
                    )
        steps = Plan.load(decrypt_value(run.encrypted_plan)).steps
        return super().get_context_data(**kwargs) | {
            "picture": build_diagram(steps, {step.id: states.get(step.id, "not_run") for step in steps}, call_ids),
            "resumed_as": Run.objects.filter(resumes=run.pk).first(),
        }

    def post(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        call_result = run_on_event_loop(
            request, _resume_or_cancel_run, call=self.object, person=self.actor.name, resumes="resume" in request.POST
        )
        return redirect("call_detail", call_result.record.metadata.id)


async def _resume_or_cancel_run(pipeline: Pipeline, *, call: CallEntry, person: str, resumes: bool) -> PipelineResult:
    agent = (await pipeline.runtime.stores.configuration.refresh_snapshot()).agents_by_id.get(call.agent_id)
    if agent is None:
        raise NotFound(_("The call or its agent no longer exists."))
    caller = Caller(
        agent=agent,
        entry_point="console",
        subject=call.subject,
        subject_origin=call.subject_origin,
        conversation=call.conversation,
        tried_by=person,
    )
    if resumes:
        return await call_actions.repeat_call(
            pipeline, caller, str(call.pk), wait_s=1, idempotency_key="", resumes=True
        )
    await run_orm_in_thread(CallEvent.objects.create, call_id=call.pk, kind="cancelled", actor=person, via="console")
    return await call_actions.cancel_call(pipeline, caller, str(call.pk))
