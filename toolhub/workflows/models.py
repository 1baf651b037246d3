from datetime import datetime

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

from toolhub.calls.erasure_scope import ErasureScope
from toolhub.common.ids import compute_min_id
from toolhub.common.models import JSONTextField
from toolhub.execution.models import OpenCall


class Run(models.Model):
    """One run of a workflow or a plan. It shares its call's id. Its progress is derived from its steps' records."""

    id = models.UUIDField(primary_key=True)
    subject = models.TextField(db_index=True)
    encrypted_plan = models.TextField()
    resumes = models.UUIDField(null=True, unique=True)
    # By label, the calls whose effects persist: those inherited from the resumed run and, once it has ended, its own.
    kept = JSONTextField(db_default="{}")
    states = JSONTextField(db_default="{}")
    is_cancelled = models.BooleanField(db_default=False)
    # No worker claims the run until one of these calls has ended or is settled.
    waits_for = ArrayField(models.UUIDField(), db_default=[])
    driver = models.UUIDField(null=True)
    leased_until = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return str(self.id)


def erase_subject(scope: ErasureScope) -> int:
    return Run.objects.filter(models.Q(subject=scope.subject) | models.Q(id__in=scope.calls.values("id"))).delete()[0]


def delete_expired_runs(before: datetime) -> None:
    Run.objects.filter(id__lt=compute_min_id(before)).exclude(id__in=OpenCall.objects.values("id")).delete()
