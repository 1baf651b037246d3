from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("execution", "0010_connection_required"),
    ]

    operations = [
        migrations.AddField(
            model_name="userrequest",
            name="encrypted_text",
            field=models.TextField(db_default=""),
        ),
        migrations.AlterField(
            model_name="opencall",
            name="error_code",
            field=models.TextField(
                blank=True,
                choices=[
                    ("unknown_tool", "Unknown tool"),
                    ("invalid_arguments", "Invalid arguments"),
                    ("forbidden", "Forbidden"),
                    ("ungrounded", "Ungrounded"),
                    ("dependency_missing", "Dependency missing"),
                    ("duplicate", "Duplicate"),
                    ("rate_limited", "Rate limited"),
                    ("budget_exhausted", "Budget exhausted"),
                    ("circuit_open", "Circuit open"),
                    ("timeout", "Timeout"),
                    ("upstream_error", "Upstream error"),
                    ("outcome_unknown", "Outcome unknown"),
                    ("rejected", "Rejected"),
                    ("expired", "Expired"),
                    ("cancelled", "Cancelled"),
                    ("suspended", "Suspended"),
                    ("connection_required", "Connection required"),
                    ("sensitive_data", "Sensitive data"),
                ],
                verbose_name="error",
            ),
        ),
        migrations.AddIndex(
            model_name="userrequest",
            index=models.Index(
                condition=models.Q(("encrypted_text", ""), _negated=True), fields=["at"], name="requests_with_originals"
            ),
        ),
    ]
