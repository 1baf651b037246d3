from typing import Any

import django.contrib.postgres.fields
from django.db import migrations, models

import toolhub.common.models


def fill_eligible(apps: Any, schema_editor: Any) -> None:
    """Requests that are already pending can be decided by those who could decide them at the upgrade."""
    users = list(apps.get_model("access", "User").objects.filter(is_active=True))
    requests = apps.get_model("approvals", "ApprovalRequest").objects
    for request in requests.filter(state="pending").iterator():
        groups = {stage.get(key) for stage in request.stage_list for key in ("by", "escalate_to")}
        eligible = []
        for user in users:
            subjects = [user.name, *user.definition.get("subjects", [])]
            names = [*subjects, user.definition.get("email") or ""]
            if "user" in groups and request.subject in subjects:
                eligible.append(f"user:{user.pk}")
            if {*names, *map(str.casefold, names)}.isdisjoint(request.barred):
                memberships = groups.intersection(user.definition.get("groups", [])) - {"user"}
                eligible += [f"{group}:{user.pk}" for group in memberships]
        requests.filter(pk=request.pk).update(eligible=sorted(eligible))


def fill_earlier_write(apps: Any, schema_editor: Any) -> None:
    """A pending rerun of a write with an unknown outcome gets its warning."""
    pending = apps.get_model("approvals", "ApprovalRequest").objects.filter(state="pending")
    reruns = apps.get_model("audit", "CallEvent").objects.filter(kind="run_again")
    for call_id, detail in reruns.values_list("call_id", "detail"):
        pending.filter(pk=detail["call"]).update(earlier_write={"id": str(call_id), "effect": "unknown"})


class Migration(migrations.Migration):
    dependencies = [("access", "0002_teams_totals_and_notices"), ("approvals", "0003_stamp"), ("audit", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="approvalrequest",
            name="eligible",
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list),
        ),
        migrations.AddField(
            model_name="approvalrequest", name="destinations", field=toolhub.common.models.JSONTextField(default=list)
        ),
        migrations.AddField(
            model_name="approvalrequest", name="earlier_write", field=toolhub.common.models.JSONTextField(null=True)
        ),
        migrations.RunPython(fill_eligible, migrations.RunPython.noop),
        migrations.RunPython(fill_earlier_write, migrations.RunPython.noop),
    ]
