import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import toolhub.common.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Import",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("source", models.TextField()),
                ("encrypted_input", models.TextField()),
                ("with_preview", models.BooleanField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("reading", "Reading"),
                            ("preview", "Waiting for your choice"),
                            ("saving", "Saving"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                        ],
                        default="reading",
                    ),
                ),
                ("preview", toolhub.common.models.JSONTextField(null=True)),
                (
                    "chosen_keys",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), null=True, size=None),
                ),
                ("done", models.IntegerField(default=0)),
                ("total", models.IntegerField(default=0)),
                ("report", toolhub.common.models.JSONTextField(null=True)),
                ("error", models.TextField(blank=True)),
                ("tries", models.IntegerField(default=0)),
                ("created_by", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("leased_until", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "verbose_name": "import",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Source",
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
                ("encrypted_secrets", models.TextField()),
            ],
            options={
                "verbose_name": "source",
                "verbose_name_plural": "sources",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Tool",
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
                ("latest_number", models.IntegerField(default=0)),
                (
                    "runnable_versions",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("has_draft", models.BooleanField(default=False)),
                ("imported", toolhub.common.models.JSONTextField(null=True)),
                ("import_key", models.TextField(blank=True)),
                ("import_origin", models.TextField(blank=True)),
                ("missing_since", models.DateTimeField(null=True)),
                ("source", models.TextField(verbose_name="source")),
                ("description", models.TextField(verbose_name="description")),
                ("category", models.TextField(blank=True, verbose_name="category")),
                (
                    "side_effect",
                    models.TextField(choices=[("readonly", "Read"), ("write", "Write")], verbose_name="side effect"),
                ),
                (
                    "risk",
                    models.TextField(
                        choices=[("low", "Low"), ("medium", "Medium"), ("high", "High")], verbose_name="risk"
                    ),
                ),
            ],
            options={
                "verbose_name": "tool",
                "verbose_name_plural": "tools",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="SourceStatus",
            fields=[
                (
                    "source",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="status",
                        db_constraint=False,
                        serialize=False,
                        to="registry.source",
                    ),
                ),
                ("last_ok_at", models.DateTimeField(null=True)),
                ("last_error_at", models.DateTimeField(null=True)),
                ("last_error", models.TextField(blank=True)),
                ("synced_at", models.DateTimeField(null=True)),
                ("encrypted_document_url", models.TextField(blank=True)),
                (
                    "ignored_keys",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ToolVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("definition", toolhub.common.models.JSONTextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("created_by", models.TextField()),
                ("first_published_at", models.DateTimeField(null=True)),
                (
                    "tool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="versions", to="registry.tool"
                    ),
                ),
            ],
            options={
                "ordering": ["-number"],
            },
        ),
        migrations.AddField(
            model_name="tool",
            name="live",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="registry.toolversion"
            ),
        ),
        migrations.AddConstraint(
            model_name="toolversion",
            constraint=models.UniqueConstraint(fields=("tool", "number"), name="one_version_per_number"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="toolversion",
            trigger=pgtrigger.compiler.Trigger(
                name="immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition='WHEN (OLD."id" IS DISTINCT FROM (NEW."id") OR OLD."tool_id" IS DISTINCT FROM (NEW."tool_id") OR OLD."number" IS DISTINCT FROM (NEW."number") OR OLD."definition" IS DISTINCT FROM (NEW."definition") OR OLD."created_at" IS DISTINCT FROM (NEW."created_at") OR OLD."created_by" IS DISTINCT FROM (NEW."created_by"))',
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="7d4aeb1dff363395650dffaa318a2281cdaad8bf",
                    operation="UPDATE",
                    pgid="pgtrigger_immutable_0f336",
                    table="registry_toolversion",
                    when="BEFORE",
                ),
            ),
        ),
    ]
