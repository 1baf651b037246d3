"""Review of bad cases, and copying their answers to regression sets and tool examples."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast
from django.utils import timezone
from django.utils.translation import gettext as _
from msgspec.structs import replace

from registry import tools
from registry.models import Tool
from registry.specs import ToolSpec
from toolhub.access.models import ADMINS, ANALYSTS, User
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value
from toolhub.common.errors import Conflict, Invalid, Problem, raise_if_any
from toolhub.common.permissions import ALL_PERMISSIONS, Permissions
from toolhub.execution.models import CallEntry, UserRequest
from toolhub.quality.models import Case, ExampleOrigin, Occurrence, Origin
from toolhub.quality.secret_filter import SecretFilter
from toolhub.quality.sets import Added, add_items
from toolhub.quality.specs import Answer, ItemSpec, Review, Step


def get_open_cases() -> QuerySet[Case]:
    return Case.objects.filter(state=Case.State.OPEN)


def get_analysts() -> QuerySet[User]:
    return User.objects.filter(groups__name__in=(ADMINS, ANALYSTS)).distinct()


def get_occurrence_call(occurrence: Occurrence | None) -> CallEntry | None:
    return CallEntry.objects.filter(pk=occurrence.call_id).first() if occurrence and occurrence.call_id else None


def propose_answer(case: Case, occurrence: Occurrence | None) -> Answer:
    """Return an answer derived from the records of `occurrence`, for the analyst to correct."""
    if occurrence is None:
        return Answer()
    call = get_occurrence_call(occurrence)
    user_requests = UserRequest.objects.filter(subject=occurrence.subject, conversation=occurrence.conversation)
    request_text = occurrence.words if case.origin == Origin.MISS else call.payload.request if call else ""
    request_text = (
        request_text
        or user_requests.filter(at__lte=occurrence.at).order_by("-id").values_list("text", flat=True).first()
        or ""
    )
    if case.origin == Origin.SWITCH:
        return Answer(request=request_text, tool=case.detail or None)
    sent_arguments = call and call.version and call.payload.arguments_sent
    is_tool = Tool.objects.filter(name=case.tool).exists()
    return Answer(
        request=request_text,
        tool=case.tool if is_tool else None,
        arguments=sent_arguments if isinstance(sent_arguments, dict) else None,
    )


@transaction.atomic
def review_case(*, case: Case, changes: Review, permissions: Permissions, occurrence: Occurrence | None = None) -> Case:
    case = Case.objects.select_for_update().get(pk=case.pk)
    if changes.assignee is not None:
        if changes.assignee and not get_analysts().filter(name=changes.assignee).exists():
            raise Invalid(Problem(("assignee",), _("must be an analyst or an admin.")))
        case.assignee = changes.assignee
    case.cause = case.cause if changes.cause is None else changes.cause
    if answer := changes.answer:
        if answer.expect == "tool":
            field_path = ("answer", "tool")
            raise_if_any(
                Tool.validate_reference(answer.tool, field_path, permissions)
                if answer.tool
                else [Problem(field_path, _("is required."))]
            )
        elif answer.expect != "undecided":
            answer = replace(answer, tool=None, arguments=None)
        case.answered = occurrence or case.answered or case.occurrences.first()
        case.answer = SecretFilter().mask_document(answer.to_document(), _collect_secret_arguments(case.answered))
    if changes.state == "fixed" and case.state != Case.State.FIXED:
        involved_tools = Tool.objects.filter(name__in=[case.tool, (case.answer or {}).get("tool")], live__isnull=False)
        newest_tool = (
            involved_tools.filter(live__first_published_at__gt=case.first_at)
            .order_by("live__first_published_at")
            .last()
        )
        case.fixed_at, case.fixed_by = timezone.now(), newest_tool.live if newest_tool else None
    case.state = changes.state or case.state
    case.save()
    return case


def add_to_set(*, actor: Actor, case: Case, name: str) -> Added:
    answer, occurrence, call = _require_answer(case), case.answered, get_occurrence_call(case.answered)
    assert answer.expect != "undecided"
    is_wrong_tool = answer.tool and case.tool not in ("", answer.tool) and Tool.objects.filter(name=case.tool).exists()
    spec = ItemSpec(
        request=answer.request,
        expect=answer.expect,
        steps=[Step(tool=answer.tool, arguments=answer.arguments)] if answer.tool else [],
        instead_of=case.tool if is_wrong_tool else None,
        agent=(occurrence.agent or None) if occurrence else None,
        subject=occurrence.subject if occurrence else "",
        subject_origin=call.subject_origin if call else "",
        attributes=call.payload.subject_attributes if call else {},
    )
    return add_items(actor=actor, name=name, specs=[spec.validate_expectation()], case=case, origins=[occurrence])


@transaction.atomic
def add_to_examples(*, actor: Actor, case: Case) -> bool:
    """Add the case's request to the examples of its expected tool, and return whether the example was published.

    It is saved as a draft if `actor` may not publish, or if publishing would include other changes.
    """
    answer = _require_answer(case)
    if not (answer.tool and answer.request):
        raise Conflict(_("An example needs the user's request and the right tool."))
    tool = Tool.get_by_name(answer.tool, actor.permissions)
    spec = ToolSpec.parse(tool.definition | {"examples": list(dict.fromkeys([*tool.spec.examples, answer.request]))})
    should_publish = (
        bool(tool.live_id)
        and not (tool.has_draft or spec.required_set)
        and tool.is_permitted(actor.permissions, "publish")
    )
    save = tools.save_and_publish if should_publish else tools.save_draft
    save(actor=actor._replace(permissions=ALL_PERMISSIONS), spec=spec, revision=tool.revision)
    # An example that an admin wrote is not the subject's data, even if the text is identical.
    is_copied = answer.request not in tool.spec.examples or ExampleOrigin.objects.filter(text=answer.request).exists()
    if is_copied and (origin := case.answered):
        scope = {name: getattr(origin, name) for name in ("agent", "subject", "conversation")}
        ExampleOrigin.objects.get_or_create(text=answer.request, **scope)
    return should_publish


def _collect_secret_arguments(occurrence: Occurrence | None) -> list[Any]:
    """Return the arguments of the conversation's calls that contain secrets, which the user's request may repeat."""
    if occurrence is None:
        return []
    scope = {name: getattr(occurrence, name) for name in ("agent", "subject", "conversation")}
    calls = CallEntry.objects.filter(**scope).alias(text=Cast("body", TextField()))
    calls = calls.filter(text__contains='"encrypted_arguments"')
    if not (occurrence.subject or occurrence.conversation):
        calls = calls.filter(pk=occurrence.call_id) if occurrence.call_id else calls.none()
    return [
        decrypt_value(call.payload.encrypted_arguments)
        for call in calls.iterator(100)
        if call.payload.encrypted_arguments
    ]


def _require_answer(case: Case) -> Answer:
    if case.answer is None or case.answer.get("expect") == "undecided":
        raise Invalid(Problem((), _("Say first what should have happened.")))
    return Answer.load(case.answer)
