"""Items that were made from calls copied the subject's attributes, credentials included."""

from typing import Any

from django.db import migrations

from registry.credential_attributes import load_credential_attributes
from toolhub.quality.secret_filter import mask_item_credentials


def mask_items(apps: Any, schema_editor: Any) -> None:
    credential_names = load_credential_attributes()
    for item in apps.get_model("quality", "Item").objects.iterator(200):
        if (masked := mask_item_credentials(item.definition, credential_names)) != item.definition:
            item.definition = masked
            item.save(update_fields=["definition"])


class Migration(migrations.Migration):
    dependencies = [("quality", "0003_backfill_origins"), ("registry", "0001_initial")]
    operations = [migrations.RunPython(mask_items, migrations.RunPython.noop)]
