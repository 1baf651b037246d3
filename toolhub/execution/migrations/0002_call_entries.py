from django.db import migrations

FACTS = """
    id, at, door, agent, agent_id, subject, conversation, tool, version, source, write, status, error_code, attempts,
    upstream_status, duration_ms, upstream_ms, cost, idempotency_key, cached, degraded, parent_id, replay_of
"""
# The payload is a subquery, not a join, so that both halves can be read in id order from their indexes.
VIEW = f"""
    CREATE VIEW execution_callentry AS
    SELECT {FACTS}, (SELECT body FROM audit_callpayload p WHERE p.id = c.id) AS body, ''::text AS stage FROM audit_call c
    UNION ALL
    SELECT {FACTS}, body, stage FROM execution_opencall
"""
# Rows here live for milliseconds, so the table is vacuumed by count and never made to wait for a lock to shrink.
VACUUM = """
    ALTER TABLE execution_opencall SET (
        autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false
    )
"""


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial"), ("execution", "0001_initial")]

    operations = [
        migrations.RunSQL(VIEW, "DROP VIEW execution_callentry"),
        migrations.RunSQL(VACUUM, migrations.RunSQL.noop),
    ]
