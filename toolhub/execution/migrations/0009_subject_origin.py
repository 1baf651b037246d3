from importlib import import_module

from django.db import migrations, models

_EARLIER_VIEW = import_module("toolhub.execution.migrations.0005_seals_and_rollups").VIEW
VIEW = _EARLIER_VIEW.replace(", model", ", model, subject_origin")


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0005_subject_origin"),
        ("execution", "0008_write_turn"),
    ]

    operations = [
        migrations.AddField(
            model_name="opencall",
            name="subject_origin",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="userrequest",
            name="subject_origin",
            field=models.TextField(db_default=""),
        ),
        migrations.RunSQL(["DROP VIEW execution_callentry", VIEW], ["DROP VIEW execution_callentry", _EARLIER_VIEW]),
    ]
