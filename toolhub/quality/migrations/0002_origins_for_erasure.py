from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quality", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="ExampleOrigin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.TextField()),
                ("agent", models.TextField()),
                ("subject", models.TextField()),
                ("conversation", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="item",
            name="agent",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="item",
            name="conversation",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="item",
            name="recorded_at",
            field=models.DateTimeField(null=True),
        ),
    ]
