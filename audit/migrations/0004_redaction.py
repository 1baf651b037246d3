from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_alter_alert_kind"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="redaction_mac",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="callevent",
            name="redaction_mac",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="callevent",
            name="salt",
            field=models.BinaryField(db_default=b""),
        ),
        migrations.AddField(
            model_name="change",
            name="redaction_mac",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="change",
            name="salt",
            field=models.BinaryField(db_default=b""),
        ),
    ]
