import django.db.models.functions.datetime
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import audit.models
import toolhub.common.models


def _partitioned(table: str) -> str:
    """Django cannot create a partitioned table, so its plain one serves as the pattern."""
    return f"""
        ALTER TABLE {table} RENAME TO plain;
        CREATE TABLE {table} (LIKE plain INCLUDING DEFAULTS) PARTITION BY RANGE (id);
        DROP TABLE plain;
        ALTER TABLE {table} ADD PRIMARY KEY (id);
    """


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.RunSQL("CREATE FUNCTION audit_txid(xid8) RETURNS xid8 LANGUAGE sql STABLE RETURN $1"),
        migrations.CreateModel(
            name="CallEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("call_id", models.UUIDField(db_index=True)),
                ("kind", models.TextField()),
                ("actor", models.TextField()),
                ("via", models.TextField()),
                ("comment", models.TextField(blank=True)),
                ("detail", toolhub.common.models.JSONTextField(default=dict)),
                (
                    "txid",
                    audit.models.TransactionIdField(
                        db_default=models.Func(models.Func(function="pg_current_xact_id"), function="audit_txid"),
                        editable=False,
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="CallPayload",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("salt", models.BinaryField()),
                ("body", toolhub.common.models.JSONTextField()),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), verbose_name="time")),
                ("actor", models.TextField(verbose_name="who")),
                ("via", models.TextField(verbose_name="through")),
                ("action", models.TextField(verbose_name="action")),
                ("kind", models.TextField(verbose_name="kind")),
                ("name", models.TextField(verbose_name="name")),
                ("before", toolhub.common.models.JSONTextField(null=True)),
                ("after", toolhub.common.models.JSONTextField(null=True)),
                (
                    "txid",
                    audit.models.TransactionIdField(
                        db_default=models.Func(models.Func(function="pg_current_xact_id"), function="audit_txid"),
                        editable=False,
                    ),
                ),
            ],
            options={
                "verbose_name": "change",
                "verbose_name_plural": "changes",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Instance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("generation", models.BigIntegerField(default=0)),
                ("key_fingerprint", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("credentials", "Credentials refused"),
                            ("circuit", "Circuit opened"),
                            ("drift", "Tools changed upstream"),
                        ],
                        verbose_name="kind",
                    ),
                ),
                ("target_kind", models.TextField()),
                ("target", models.TextField()),
                ("call_id", models.UUIDField(null=True)),
                ("first_at", models.DateTimeField(auto_now_add=True, verbose_name="first seen")),
                (
                    "last_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="last seen"
                    ),
                ),
                ("acknowledged_at", models.DateTimeField(null=True)),
                ("acknowledged_by", models.TextField(blank=True)),
            ],
            options={
                "verbose_name": "alert",
                "verbose_name_plural": "alerts",
                "ordering": ["-id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("acknowledged_at__isnull", True)),
                        fields=("kind", "target"),
                        name="one_open_alert",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Call",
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
                ("payload_digest", models.BinaryField()),
                (
                    "txid",
                    audit.models.TransactionIdField(
                        db_default=models.Func(models.Func(function="pg_current_xact_id"), function="audit_txid"),
                        editable=False,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["agent", "id"], name="call_by_agent"),
                    models.Index(fields=["tool", "id"], name="call_by_tool"),
                    models.Index(
                        condition=models.Q(("subject", ""), _negated=True),
                        fields=["subject", "id"],
                        name="call_by_subject",
                    ),
                    models.Index(
                        condition=models.Q(("conversation", ""), _negated=True),
                        fields=["conversation", "id"],
                        name="call_by_conversation",
                    ),
                    models.Index(
                        condition=models.Q(("error_code", ""), _negated=True),
                        fields=["error_code", "id"],
                        name="call_by_error",
                    ),
                    models.Index(
                        condition=models.Q(("parent_id__isnull", False)), fields=["parent_id"], name="call_by_parent"
                    ),
                ],
            },
        ),
        migrations.RunSQL([_partitioned("audit_call"), _partitioned("audit_callpayload")], migrations.RunSQL.noop),
        pgtrigger.migrations.AddTrigger(
            model_name="call",
            trigger=pgtrigger.compiler.Trigger(
                name="insert_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="4b1918fe7b9c60f569017486ee86abb7467f1548",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_insert_only_1362a",
                    table="audit_call",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="callevent",
            trigger=pgtrigger.compiler.Trigger(
                name="insert_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="5981804a3bdebc7a3bce18765798c1adec49a1c0",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_insert_only_4bf4c",
                    table="audit_callevent",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="callpayload",
            trigger=pgtrigger.compiler.Trigger(
                name="insert_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="8f82bdd716f329289ce71808a04274c11bc64524",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_insert_only_bcdad",
                    table="audit_callpayload",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["kind", "name", "id"], name="change_by_object"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="change",
            trigger=pgtrigger.compiler.Trigger(
                name="insert_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="3a9c93c42bfda1b230b707fd305d4854adee7815",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_insert_only_1de43",
                    table="audit_change",
                    when="BEFORE",
                ),
            ),
        ),
    ]
