from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0006_connection_required"),
    ]

    operations = [
        migrations.AlterField(
            model_name="call",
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
    ]
