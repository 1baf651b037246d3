from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0004_redaction"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="subject_origin",
            field=models.TextField(db_default=""),
        ),
    ]
