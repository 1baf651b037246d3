from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("insights", "0001_initial"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="rollup",
            name="rollup_by_time",
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                fields=["level", "grain", "start"],
                include=("name", "model", "calls", "failures", "mistakes", "refusals", "held", "rejected", "cost"),
                name="rollup_sums_by_time",
            ),
        ),
    ]
