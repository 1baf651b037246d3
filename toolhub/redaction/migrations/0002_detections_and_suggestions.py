from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("redaction", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Detection",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "call_id", "type", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("call_id", models.UUIDField()),
                ("type", models.TextField()),
                ("value_count", models.IntegerField()),
                ("agent", models.TextField()),
                ("tool", models.TextField()),
                ("source", models.TextField()),
                ("model", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Suggestion",
            fields=[
                ("tool", models.TextField(primary_key=True, serialize=False)),
                ("result_counts", models.JSONField()),
                ("sample_size", models.IntegerField()),
                ("at", models.DateTimeField()),
            ],
        ),
    ]
