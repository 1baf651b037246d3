import django.contrib.postgres.fields
from django.db import migrations, models

import toolhub.common.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64, unique=True, verbose_name="name")),
                ("definition", toolhub.common.models.JSONTextField()),
                (
                    "references",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("revision", models.BigIntegerField(default=0)),
                ("created_by_apply", models.BooleanField(default=False)),
                ("edited_outside_apply", models.BooleanField(default=False)),
                ("updated_at", models.DateTimeField(auto_now=True, verbose_name="changed")),
                ("updated_by", models.TextField(verbose_name="changed by")),
            ],
            options={
                "verbose_name": "approval policy",
                "verbose_name_plural": "approval policies",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="ApprovalRequest",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("agent", models.TextField()),
                ("subject", models.TextField(blank=True)),
                ("tool", models.TextField()),
                ("version", models.IntegerField()),
                ("summary", models.TextField()),
                ("arguments", toolhub.common.models.JSONTextField()),
                ("request", models.TextField(blank=True)),
                ("reasons", toolhub.common.models.JSONTextField()),
                ("stage_list", toolhub.common.models.JSONTextField()),
                ("groups", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("barred", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Waiting"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                    ),
                ),
                ("stage_index", models.IntegerField(default=0)),
                ("waiting_for", models.TextField()),
                (
                    "voters",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("decided_at", models.DateTimeField(null=True)),
                ("comment", models.TextField(blank=True)),
            ],
            options={
                "verbose_name": "approval",
                "verbose_name_plural": "approvals",
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "pending")), fields=["expires_at"], name="pending_approvals"
                    )
                ],
            },
        ),
    ]
