import gettext
import re
from collections import Counter

from django.conf import settings

PLACEHOLDER = re.compile(r"\{[\w.]+(?::[^{}]*)?\}|%\(\w+\)[sd]|%%|</?\w+>")


def test_translations_keep_placeholders():
    with (settings.ASSETS_DIR / "locale/zh_Hans/LC_MESSAGES/django.mo").open("rb") as compiled:
        catalogue = gettext.GNUTranslations(compiled)._catalog
    del catalogue[""]  # The header.

    assert len(catalogue) > 1000
    for key, chinese in catalogue.items():
        placeholders = Counter(PLACEHOLDER.findall(chinese))
        if isinstance(key, str):
            assert placeholders == Counter(PLACEHOLDER.findall(key)), key
        else:
            # A plural's key is its singular form, which may have "once" instead of the count placeholder.
            assert placeholders >= Counter(PLACEHOLDER.findall(key[0])), key
