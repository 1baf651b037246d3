from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0007_mcp_sessions"),
    ]

    operations = [
        migrations.CreateModel(
            name="WriteTurn",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("call_id", models.UUIDField()),
                ("at", models.DateTimeField()),
            ],
        ),
    ]
