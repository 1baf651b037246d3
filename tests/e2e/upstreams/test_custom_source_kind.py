"""A new source kind takes one module and one registry entry."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import text_kind
from tests.unit.upstreams import test_source_kind_contract

REGISTRATION = """\
from text_kind import TextKind
from toolhub.upstreams.kinds import SOURCE_KINDS
SOURCE_KINDS[TextKind.name] = TextKind()
"""


def test_registered_kind_works_without_other_changes(tmp_path):
    # Python imports `sitecustomize` at startup, so every process of the instance has the registry entry.
    module_path = Path(text_kind.__file__)
    shutil.copy(module_path, tmp_path)
    (tmp_path / "sitecustomize.py").write_text(REGISTRATION)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLHUB_", "PYTEST_"))}
    test_paths = [module_path.with_name("text_kind_checks.py"), test_source_kind_contract.__file__]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *test_paths],
        env=environment | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
