"""The reference pages cover every field of the configuration file."""

import re

from scripts.generate_field_reference import OUTPUT_PATH, find_structs, get_sections, render_page


def test_field_reference_is_current():
    assert OUTPUT_PATH.read_text(encoding="utf-8") == render_page(), (
        "docs/reference/fields.md is stale. Run .venv/bin/python scripts/generate_field_reference.py."
    )


def test_reference_pages_explain_every_field():
    documented_names = set()
    for page_path in set(OUTPUT_PATH.parent.glob("*.md")) - {OUTPUT_PATH}:
        # A field that only appears in an example is not explained.
        prose = re.sub(r"^```.*?^```", "", page_path.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
        for code_span in re.findall(r"`([^`]+)`", prose):
            documented_names.update(re.split(r"[.\s:,{}]+", code_span))

    undocumented_fields = [
        f"{path}.{field.encode_name}"
        for section, entry_type in get_sections().items()
        for path, struct in find_structs(entry_type, section)
        for field in struct.fields
        if field.encode_name not in documented_names
    ]
    assert undocumented_fields == [], "Explain each of these fields on a page in docs/reference/."
