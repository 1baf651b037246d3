from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0004_eligibility_and_destinations"),
    ]

    operations = [
        migrations.AddField(
            model_name="approvalrequest",
            name="subject_origin",
            field=models.TextField(db_default="", default=""),
        ),
    ]
