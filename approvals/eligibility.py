"""Determines who may vote on a held call.

The set is fixed when the call is held, and later changes can only reduce it.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from django.db.models import F, Q
from django.utils.translation import gettext as _

from approvals.models import ApprovalRequest, ApprovalState
from approvals.specs import END_USER, Stage
from audit.models import Change
from toolhub.access.models import Agent, User

_NEVER = datetime.min.replace(tzinfo=UTC)
_LINK_ISSUED = "sign-in link issued"
# The command line is exempt, because a user with shell access to the server also has the secret key.
_BY_ANOTHER_USER = Q(via__in=("console", "api")) & ~Q(actor=F("name"))


def get_approver_groups(stages: Iterable[Stage]) -> set[str]:
    return {group for stage in stages for group in (stage.by, stage.escalate_to) if group}


def list_eligible(
    users: Iterable[User], groups: Collection[str], subject: str, barred: Collection[str], origin: str = ""
) -> list[str]:
    """Return the value of `ApprovalRequest.eligible` for a call that is being held."""
    return sorted(
        _format_entry(group, user)
        for user in users
        for group in groups
        if (user.is_subject(subject, origin) if group == END_USER else group in user.group_names)
        and (group == END_USER or set(user.aliases).isdisjoint(barred))
    )


def build_eligibility_filter(user: User) -> Q:
    """Return a filter for the requests for which `get_denial_reason` returns ""."""
    as_member = Q(pk__in=[])
    for group in user.group_names - {END_USER}:
        as_member |= (Q(waiting_for=group) | Q(escalated_to=group)) & Q(eligible__contains=[_format_entry(group, user)])
    is_excluded = Q(barred__overlap=user.aliases) | Q(voters__contains=[user.name]) | Q(agent__in=user.owned_agents)
    as_end_user = user.build_subject_filter() & Q(
        waiting_for=END_USER, eligible__contains=[_format_entry(END_USER, user)]
    )
    return ((as_member & ~is_excluded) | as_end_user) & Q(at__gt=fetch_access_reset_times([user])[user.name])


def fetch_access_reset_times(users: Iterable[User]) -> dict[str, datetime]:
    """Return, by user name, the last time that another user made a change that could let them sign in as that user."""
    reset_times = {user.name: _NEVER for user in users}
    email_change_times: dict[str, datetime] = {}
    is_reset = Q(action__in=(_LINK_ISSUED, "second factor removed")) & _BY_ANOTHER_USER
    changes = Change.objects.filter(is_reset | Q(action__in=("updated", "linked")), kind="user", name__in=reset_times)
    for change in changes.order_by("id"):
        if change.action == "linked":
            # A changed email gives access only once single sign-on has linked an account through it.
            reset_times[change.name] = max(reset_times[change.name], email_change_times.get(change.name, _NEVER))
        elif change.action != "updated":
            reset_times[change.name] = change.at
        elif change.actor != change.name and change.before.get("email") != change.after.get("email"):
            email_change_times[change.name] = change.at
    return reset_times


def get_denial_reason(user: User, request: ApprovalRequest, access_reset_at: datetime) -> str:
    """Return the reason that `user` may not vote at the current stage, or "".

    `access_reset_at` comes from `fetch_access_reset_times`.
    """
    return _get_denial_reason(user, request, request.approver_groups, access_reset_at)


def find_blocked_ids(requests: Iterable[ApprovalRequest]) -> set[object]:
    """Return the ids of the pending `requests` that have too few remaining eligible users to be approved."""
    pending = [request for request in requests if request.state == ApprovalState.PENDING]
    if not pending:
        return set()
    users = User.objects.in_bulk({pk for request in pending for pk in _get_eligible_ids(request)})
    reset_times = fetch_access_reset_times(users.values())
    agents = Agent.objects.filter(name__in={request.agent for request in pending})
    owners = {agent.name: agent.spec.owner for agent in agents}
    for user in users.values():
        # Fills the cached property, which would otherwise cost one query for each user.
        user.owned_agents = [agent for agent, owner in owners.items() if owner == user.name]
    return {
        request.pk
        for request in pending
        if _is_blocked(request, [users[pk] for pk in _get_eligible_ids(request) if pk in users], reset_times)
    }


def find_barred_inviter(user: User, request: ApprovalRequest) -> str:
    """Return the name of a user who is barred from `request` and issued a sign-in link for `user`, or ""."""
    links = Change.objects.filter(_BY_ANOTHER_USER, kind="user", name=user.name, action=_LINK_ISSUED)
    return links.filter(actor__in=request.barred).values_list("actor", flat=True).first() or ""


def _get_denial_reason(user: User, request: ApprovalRequest, groups: list[str], access_reset_at: datetime) -> str:
    if groups == [END_USER]:
        if not user.is_subject(request.subject, request.subject_origin):
            return _("This call waits for the end user's own confirmation.")
    elif user.name in request.voters:
        return _("You have already approved this call. It waits for someone else.")
    elif not (groups := [group for group in groups if group in user.group_names]):
        return _("This call waits for someone in the group “{group}”.").format(group=request.waiting_for)
    elif request.agent in user.owned_agents or not set(user.aliases).isdisjoint(request.barred):
        return _("You cannot decide on a call by your own agent, or one made by you or on your behalf.")
    if all(_format_entry(group, user) not in request.eligible for group in groups):
        return _("Only people who could decide this call when it was held may decide it, and you were not among them.")
    if access_reset_at >= request.at:
        return _(
            "You cannot decide this call: after it was held, someone else issued your sign-in link, "
            "removed your second factor or changed your email."
        )
    return ""


def _is_blocked(request: ApprovalRequest, users: list[User], reset_times: dict[str, datetime]) -> bool:
    """Check each remaining stage, and all stages combined, because a user can vote only once."""
    votes_cast, total_missing = len(request.voters), 0
    all_candidates: set[User] = set()
    for stage in request.stages:
        missing, votes_cast = max(stage.quorum - votes_cast, 0), max(votes_cast - stage.quorum, 0)
        # The host application can always forward the end user's confirmation.
        if stage.by == END_USER or not missing:
            continue
        groups = sorted(get_approver_groups([stage]))
        candidates = {user for user in users if not _get_denial_reason(user, request, groups, reset_times[user.name])}
        all_candidates |= candidates
        total_missing += missing
        if len(candidates) < missing or len(all_candidates) < total_missing:
            return True
    return False


def _format_entry(group: str, user: User) -> str:
    # Uses the primary key, so that a deleted user who is recreated with the same name is not eligible.
    return f"{group}:{user.pk}"


def _get_eligible_ids(request: ApprovalRequest) -> set[int]:
    return {int(entry.rpartition(":")[2]) for entry in request.eligible}
