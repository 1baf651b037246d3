from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0003_live_tool_columns"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="source",
            options={
                "ordering": ["name"],
                "permissions": [
                    ("publish_source", "Can publish its tools"),
                    ("see_payloads_source", "Can see its payloads"),
                    ("reveal_source", "Can reveal its redacted values"),
                ],
                "verbose_name": "source",
                "verbose_name_plural": "sources",
            },
        ),
        migrations.AlterModelOptions(
            name="tool",
            options={
                "ordering": ["name"],
                "permissions": [
                    ("publish_tool", "Can publish it"),
                    ("see_payloads_tool", "Can see its payloads"),
                    ("reveal_tool", "Can reveal its redacted values"),
                ],
                "verbose_name": "tool",
                "verbose_name_plural": "tools",
            },
        ),
    ]
