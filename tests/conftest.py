"""Start one `toolhub up` instance for the session. Tests use its database directly and call it over HTTP."""

import gc
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import django
import pytest
from hypothesis import settings

from benchmarks.harness import Toolhub, find_free_port
from toolhub.embedded.instance import LocalInstance

settings.register_profile("seeded", derandomize=True, max_examples=200, deadline=None, database=None)
settings.load_profile("seeded")

TEMP_DIRECTORY = Path(tempfile.mkdtemp(prefix="toolhub-tests-"))
# The `vault` fixture listens here. This also keeps the tests away from a developer's own Vault.
os.environ.update(
    VAULT_ADDR=f"http://127.0.0.1:{find_free_port()}",
    VAULT_TOKEN="test-root-token",
    VAULT_NAMESPACE="",
    TOOLHUB_VAULT_TOKEN_FILE="",
    TOOLHUB_VAULT_ALLOWED_PATHS="secret/console",
)
SHARED_INSTANCE = Toolhub(TEMP_DIRECTORY / "shared")
with mock.patch.dict(os.environ, SHARED_INSTANCE.environment, clear=True):
    variables = LocalInstance().build_environment()
# Playwright runs an event loop in this thread, so Django would otherwise reject synchronous ORM calls.
os.environ.update(
    variables, TOOLHUB_URL=SHARED_INSTANCE.url, DJANGO_SETTINGS_MODULE="toolhub.settings", DJANGO_ALLOW_ASYNC_UNSAFE="1"
)
django.setup()

pytest_plugins = ["tests.support.fixtures"]


@pytest.fixture(scope="session")
def toolhub():
    with SHARED_INSTANCE.run_server():
        yield SHARED_INSTANCE
        django.db.connection.close_pool()
    tracebacks = [line for line in SHARED_INSTANCE.log.read_text().splitlines() if "Traceback" in line]
    assert not tracebacks, SHARED_INSTANCE.log.read_text()


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    shutil.rmtree(TEMP_DIRECTORY, ignore_errors=True)


def pytest_sessionfinish(session):
    if os.environ.get("CI") and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
