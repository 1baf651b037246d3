import django.contrib.postgres.fields
from django.db import migrations, models

import toolhub.common.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Original",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("call_id", models.UUIDField(db_index=True)),
                ("parent_id", models.UUIDField(null=True)),
                ("encrypted_fields", models.TextField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="RedactionPolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64, unique=True, verbose_name="name")),
                ("definition", toolhub.common.models.JSONTextField()),
                ("references", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list)),
                ("revision", models.BigIntegerField(default=0)),
                ("created_by_apply", models.BooleanField(default=False)),
                ("edited_outside_apply", models.BooleanField(default=False)),
                ("updated_at", models.DateTimeField(auto_now=True, verbose_name="changed")),
                ("updated_by", models.TextField(verbose_name="changed by")),
            ],
            options={
                "verbose_name": "redaction policy",
                "verbose_name_plural": "redaction policies",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("policy", models.TextField()),
                ("encrypted_value", models.TextField()),
                ("agent", models.TextField()),
                ("subject", models.TextField()),
                ("conversation", models.TextField()),
                ("at", models.DateTimeField(db_index=True)),
            ],
        ),
    ]
