from typing import Any

from django.db import migrations, models


def copy_provider_sign_ins(apps: Any, schema_editor: Any) -> None:
    for user_id, last_login in apps.get_model("socialaccount", "SocialAccount").objects.values_list(
        "user_id", "last_login"
    ):
        apps.get_model("access", "User").objects.filter(pk=user_id).update(provider_confirmed_at=last_login)


def mark_rotated_keys(apps: Any, schema_editor: Any) -> None:
    rotations = apps.get_model("audit", "Change").objects.filter(action="key rotated", kind__in=["agent", "user"])
    for at, key in rotations.values_list("at", "after"):
        apps.get_model("access", "Key").objects.filter(pk=key["id"]).update(rotated_at=at)


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0002_teams_totals_and_notices"),
        ("audit", "0003_alter_alert_kind"),
        ("socialaccount", "0006_alter_socialaccount_extra_data"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormSubmission",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("encrypted_location", models.TextField(blank=True)),
            ],
        ),
        migrations.AddField(model_name="key", name="rotated_at", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="user", name="provider_confirmed_at", field=models.DateTimeField(null=True)),
        migrations.RunPython(copy_provider_sign_ins, migrations.RunPython.noop),
        migrations.RunPython(mark_rotated_keys, migrations.RunPython.noop),
        # The updates above defer constraint checks, which would block the creation of the index at the end.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE", migrations.RunSQL.noop),
    ]
