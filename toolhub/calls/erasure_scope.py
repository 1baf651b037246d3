"""Selects the records that belong to a subject that is being erased."""

import secrets
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

from django.db.models import OuterRef, Q, QuerySet, Subquery

from audit.models import Call, Usage
from toolhub.access.models import Agent
from toolhub.discovery.models import Search
from toolhub.execution.models import CallEntry, Feedback, UserRequest


@dataclass(frozen=True)
class ErasureScope:
    subject: str
    # Only calls with a lower id are erased.
    before: str
    # By agent, the conversations that only this subject used. An anonymous user may sign in during one, so its records
    # without a subject also belong to this subject.
    exclusive_conversations: dict[str, set[str]]
    # A random replacement for each conversation id, the empty one included.
    conversation_aliases: dict[str, str]

    @classmethod
    def load_scope(cls, subject: str, before: str) -> Self:
        columns = ("agent", "conversation")
        tables = [model.objects.all() for model in (CallEntry, Search, Usage, Feedback)] + [select_user_requests()]
        subject_pairs = {
            pair for table in tables for pair in table.filter(subject=subject).values_list(*columns).order_by()
        }
        conversations = {conversation for _agent, conversation in subject_pairs} - {""}
        other_subjects = Q(conversation__in=conversations) & ~Q(conversation="") & ~Q(subject__in=["", subject])
        shared_pairs = {
            pair
            for table in tables
            for pair in table.filter(other_subjects).values_list(*columns).order_by().distinct()
        }
        exclusive = defaultdict(set)
        for agent, conversation in subject_pairs - shared_pairs:
            if conversation:
                exclusive[agent].add(conversation)
        aliases = defaultdict(_generate_alias, {name: _generate_alias() for name in ("", *conversations)})
        return cls(subject, before, dict(exclusive), aliases)

    @property
    def condition(self) -> Q:
        """The filter for any model with `subject`, `agent` and `conversation` columns."""
        anonymous = (
            # The negation lets PostgreSQL use a partial index.
            Q(subject="", agent=agent, conversation__in=conversations) & ~Q(conversation="")
            for agent, conversations in self.exclusive_conversations.items()
        )
        return Q(Q(subject=self.subject), *anonymous, _connector=Q.OR)

    @property
    def calls(self) -> QuerySet[Call]:
        return Call.objects.filter(self.condition, id__lt=self.before, redaction_mac=None)


def select_user_requests() -> QuerySet[Any]:
    return UserRequest.objects.annotate(agent=Subquery(Agent.objects.filter(pk=OuterRef("agent_id")).values("name")))


def _generate_alias() -> str:
    return f"erased-{secrets.token_hex(8)}"
