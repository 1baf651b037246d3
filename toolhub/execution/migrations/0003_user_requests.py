import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0002_call_entries"),
    ]

    operations = [
        migrations.CreateModel(
            name="UserRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("agent_id", models.BigIntegerField()),
                ("subject", models.TextField()),
                ("conversation", models.TextField()),
                ("text", models.TextField()),
            ],
            options={
                "indexes": [models.Index(fields=["conversation", "id"], name="request_by_conversation")],
            },
        ),
    ]
