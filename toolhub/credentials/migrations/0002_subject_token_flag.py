from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0004_identity_providers"),
        ("credentials", "0001_initial"),
        ("registry", "0003_live_tool_columns"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="credential",
            name="has_subject_token",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddIndex(
            model_name="credential",
            index=models.Index(
                condition=models.Q(("has_subject_token", True)), fields=["id"], name="credentials_with_jwt"
            ),
        ),
    ]
