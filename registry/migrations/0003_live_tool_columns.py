"""A tool's list columns describe its live version. They held the draft's values."""

from typing import Any

from django.db import migrations


def copy_live_columns(apps: Any, schema_editor: Any) -> None:
    tools = apps.get_model("registry", "Tool").objects
    for pk, live in tools.filter(live__isnull=False, has_draft=True).values_list("pk", "live__definition"):
        tools.filter(pk=pk).update(
            source=live["source"],
            description=live["description"],
            category=live.get("category") or "",
            side_effect=live.get("side_effect", "write"),
            risk=live.get("risk", "medium"),
        )


class Migration(migrations.Migration):
    dependencies = [("registry", "0002_teams_totals_and_notices")]
    operations = [migrations.RunPython(copy_live_columns, migrations.RunPython.noop)]
