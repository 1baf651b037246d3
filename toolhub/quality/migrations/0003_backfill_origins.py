from typing import Any

from django.db import migrations

# The time of their calls was not stored, so they get one whole retention period from the upgrade.
DATE_ITEMS = """
    UPDATE quality_item i SET recorded_at = now()
    WHERE case_id IS NOT NULL OR EXISTS (SELECT FROM audit_call c WHERE c.subject = i.subject AND c.subject <> '')
"""


def attribute_examples(apps: Any, schema_editor: Any) -> None:
    """A case's answer still tells whose request became an example."""
    versions, origins = apps.get_model("registry", "ToolVersion").objects, apps.get_model("quality", "ExampleOrigin")
    cases = apps.get_model("quality", "Case").objects.filter(answer__isnull=False, answered__isnull=False)
    for case in cases.select_related("answered").iterator():
        text = case.answer.get("request")
        definitions = versions.filter(tool__name=case.answer.get("tool"), created_at__gte=case.first_at)
        if any(text in version.definition.get("examples", ()) for version in definitions):
            scope = {name: getattr(case.answered, name) for name in ("agent", "subject", "conversation")}
            origins.objects.get_or_create(text=text, **scope)


class Migration(migrations.Migration):
    dependencies = [("quality", "0002_origins_for_erasure"), ("audit", "0004_redaction")]

    operations = [
        migrations.RunSQL(DATE_ITEMS, migrations.RunSQL.noop),
        migrations.RunPython(attribute_examples, migrations.RunPython.noop),
    ]
