from django.db import migrations, models

import toolhub.common.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="CallEntry",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(verbose_name="time")),
                ("door", models.TextField()),
                ("agent", models.TextField(verbose_name="agent")),
                ("agent_id", models.BigIntegerField()),
                ("subject", models.TextField(verbose_name="subject")),
                ("conversation", models.TextField(verbose_name="conversation")),
                ("tool", models.TextField(verbose_name="tool")),
                ("version", models.IntegerField(null=True)),
                ("source", models.TextField()),
                ("write", models.BooleanField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("success", "Success"),
                            ("empty", "Empty"),
                            ("error", "Error"),
                            ("pending", "Pending"),
                        ],
                        verbose_name="status",
                    ),
                ),
                (
                    "error_code",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("unknown_tool", "Unknown tool"),
                            ("invalid_arguments", "Invalid arguments"),
                            ("forbidden", "Forbidden"),
                            ("ungrounded", "Ungrounded"),
                            ("dependency_missing", "Dependency missing"),
                            ("duplicate", "Duplicate"),
                            ("rate_limited", "Rate limited"),
                            ("budget_exhausted", "Budget exhausted"),
                            ("circuit_open", "Circuit open"),
                            ("timeout", "Timeout"),
                            ("upstream_error", "Upstream error"),
                            ("outcome_unknown", "Outcome unknown"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("suspended", "Suspended"),
                        ],
                        verbose_name="error",
                    ),
                ),
                ("attempts", models.SmallIntegerField()),
                ("upstream_status", models.SmallIntegerField(null=True)),
                ("duration_ms", models.FloatField()),
                ("upstream_ms", models.FloatField()),
                ("cost", models.DecimalField(decimal_places=8, max_digits=18)),
                ("idempotency_key", models.TextField()),
                ("cached", models.BooleanField()),
                ("degraded", models.BooleanField()),
                ("parent_id", models.UUIDField(null=True)),
                ("replay_of", models.UUIDField(null=True)),
                ("body", toolhub.common.models.JSONTextField(null=True)),
                (
                    "stage",
                    models.TextField(
                        choices=[
                            ("held", "Waiting for approval"),
                            ("queued", "Queued"),
                            ("sending", "Running"),
                            ("closing", "Closing"),
                        ]
                    ),
                ),
            ],
            options={
                "verbose_name": "call",
                "verbose_name_plural": "calls",
                "ordering": ["-id"],
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("calls", models.BigIntegerField()),
                ("cost", models.DecimalField(decimal_places=8, max_digits=24)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("call_id", models.UUIDField(db_index=True)),
                ("meaning", models.TextField()),
                ("expires_at", models.DateTimeField(null=True)),
                ("released", models.BooleanField(db_default=False)),
                ("previous_call_id", models.UUIDField(null=True)),
                ("previous_expires_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="KillSwitch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "scope",
                    models.TextField(
                        choices=[("writes", "All writes"), ("source", "Source"), ("tool", "Tool"), ("agent", "Agent")]
                    ),
                ),
                ("name", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("at", models.DateTimeField(auto_now_add=True)),
                ("by", models.TextField()),
            ],
            options={
                "verbose_name": "kill switch",
                "verbose_name_plural": "kill switches",
                "ordering": ["-id"],
                "constraints": [models.UniqueConstraint(fields=("scope", "name"), name="one_switch_per_target")],
            },
        ),
        migrations.CreateModel(
            name="OpenCall",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(verbose_name="time")),
                ("door", models.TextField()),
                ("agent", models.TextField(verbose_name="agent")),
                ("agent_id", models.BigIntegerField()),
                ("subject", models.TextField(verbose_name="subject")),
                ("conversation", models.TextField(verbose_name="conversation")),
                ("tool", models.TextField(verbose_name="tool")),
                ("version", models.IntegerField(null=True)),
                ("source", models.TextField()),
                ("write", models.BooleanField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("success", "Success"),
                            ("empty", "Empty"),
                            ("error", "Error"),
                            ("pending", "Pending"),
                        ],
                        verbose_name="status",
                    ),
                ),
                (
                    "error_code",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("unknown_tool", "Unknown tool"),
                            ("invalid_arguments", "Invalid arguments"),
                            ("forbidden", "Forbidden"),
                            ("ungrounded", "Ungrounded"),
                            ("dependency_missing", "Dependency missing"),
                            ("duplicate", "Duplicate"),
                            ("rate_limited", "Rate limited"),
                            ("budget_exhausted", "Budget exhausted"),
                            ("circuit_open", "Circuit open"),
                            ("timeout", "Timeout"),
                            ("upstream_error", "Upstream error"),
                            ("outcome_unknown", "Outcome unknown"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("suspended", "Suspended"),
                        ],
                        verbose_name="error",
                    ),
                ),
                ("attempts", models.SmallIntegerField()),
                ("upstream_status", models.SmallIntegerField(null=True)),
                ("duration_ms", models.FloatField()),
                ("upstream_ms", models.FloatField()),
                ("cost", models.DecimalField(decimal_places=8, max_digits=18)),
                ("idempotency_key", models.TextField()),
                ("cached", models.BooleanField()),
                ("degraded", models.BooleanField()),
                ("parent_id", models.UUIDField(null=True)),
                ("replay_of", models.UUIDField(null=True)),
                ("body", toolhub.common.models.JSONTextField()),
                (
                    "stage",
                    models.TextField(
                        choices=[
                            ("held", "Waiting for approval"),
                            ("queued", "Queued"),
                            ("sending", "Running"),
                            ("closing", "Closing"),
                        ]
                    ),
                ),
                ("due_at", models.DateTimeField()),
                ("queued_at", models.DateTimeField()),
                ("fence", models.UUIDField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["stage", "source", "id"], name="open_calls_by_stage")],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("stage", "sending"), ("fence__isnull", True), _connector="XOR"),
                        name="sending_has_a_fence",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="UnknownOutcome",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("agent", models.TextField()),
                ("subject", models.TextField(blank=True)),
                ("tool", models.TextField()),
                ("settle_after", models.DateTimeField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("open", "Not settled"),
                            ("happened", "It happened"),
                            ("did_not_happen", "It did not happen"),
                            ("run_again", "Run again"),
                        ],
                        default="open",
                    ),
                ),
                ("next_call_id", models.UUIDField(db_index=True, null=True)),
            ],
            options={
                "verbose_name": "unknown outcome",
                "verbose_name_plural": "unknown outcomes",
                "ordering": ["id"],
                "indexes": [
                    models.Index(condition=models.Q(("state", "open")), fields=["id"], name="unsettled_outcomes")
                ],
            },
        ),
    ]
