import django.contrib.postgres.fields
from django.db import migrations, models

import toolhub.common.models


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0003_form_submissions_and_key_limits"),
    ]

    operations = [
        migrations.CreateModel(
            name="IdentityProvider",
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
                "verbose_name": "identity provider",
                "verbose_name_plural": "identity providers",
                "ordering": ["name"],
            },
        ),
    ]
