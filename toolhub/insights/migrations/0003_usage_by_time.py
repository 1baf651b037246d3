from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("insights", "0002_rollup_sums_by_time"), ("audit", "0002_seals_and_rollups")]

    # For `insights.edges`. A usage row's id may be a digest, so it does not order the rows by time.
    operations = [
        migrations.RunSQL("CREATE INDEX usage_by_time ON audit_usage (at)", "DROP INDEX usage_by_time"),
    ]
