import os
import shutil
import sys
from pathlib import Path

import psycopg
import pytest
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.db import connection
from django.test import Client
from oauth2_provider.models import Application
from playwright.sync_api import expect, sync_playwright

from approvals.models import ApprovalRequest, Policy
from audit.changes import begin_configuration_change
from audit.models import Alert
from benchmarks.harness import wait_until
from registry.models import Source, Tool
from tests.support.notes import NotesServer
from tests.support.scenario import PASSWORD, Scenario
from tests.support.service import MockService
from toolhub.access.models import Agent, IdentityProvider, Role, Team, User
from toolhub.discovery.embedding import get_serving_model
from toolhub.discovery.models import Ranking
from toolhub.execution.coordination.valkey import get_blocking_client
from toolhub.execution.models import KillSwitch, OpenCall, RunningTotal, TotalEntry, UnknownOutcome
from toolhub.notifications.models import Channel, Delivery
from toolhub.policy.models import BusinessPolicy
from toolhub.quality.models import Case, LanguageModel, RegressionSet, Rollout
from toolhub.redaction.models import RedactionPolicy

# Only a failing test reaches this timeout. It is long because tests may run on a heavily loaded CPU.
BROWSER_TIMEOUT_MS = int(os.environ.get("TOOLHUB_TEST_BROWSER_TIMEOUT_MS", "90000"))


@pytest.fixture
def service():
    service = MockService()
    yield service
    service.close()


class DetectorLock:
    """Blocks the scheduled anomaly detector, which would otherwise alert on one test's traffic during another test."""

    connection = None

    def acquire(self):
        try:
            self.connection.execute("SELECT")
        except AttributeError, psycopg.OperationalError:
            self.connection = psycopg.connect(settings.TOOLHUB_DATABASE_URL, autocommit=True)
            self.connection.execute("SELECT pg_advisory_lock(hashtext('baselines'))")
            Alert.objects.all().delete()

    def release(self):
        self.connection.close()


@pytest.fixture(scope="session")
def detector_lock():
    return DetectorLock()


@pytest.fixture
def scenario(toolhub, service, detector_lock):
    detector_lock.acquire()
    scenario = Scenario(toolhub, service)
    yield scenario
    scenario.close()
    connection.close()
    with begin_configuration_change():
        for model in (
            KillSwitch,
            Ranking,
            Rollout,
            RegressionSet,
            Case,
            LanguageModel,
            Policy,
            BusinessPolicy,
            IdentityProvider,
            RedactionPolicy,
            Application,
            Agent,
            Role,
            Team,
            Group,
            Channel,
            Delivery,
            RunningTotal,
            TotalEntry,
            Tool,
            Source,
            User,
            ApprovalRequest,
            OpenCall,
            UnknownOutcome,
            Alert,
        ):
            model.objects.all().delete()
    valkey = get_blocking_client()
    if keys := valkey.keys("toolhub:*:*"):
        valkey.delete(*keys)
    # Until the worker reverts to the local model, it would request embeddings from the next test's source.
    wait_until(lambda: not getattr(get_serving_model(), "source", None))


@pytest.fixture(scope="session")
def public_data():
    directory = Path(os.environ.get("TOOLHUB_TEST_DATA", "/nowhere"))
    if not directory.is_dir():
        pytest.skip("Set TOOLHUB_TEST_DATA to a directory with public documents in openapi/ and mcp-tools/.")
    return directory


@pytest.fixture(params=["auto", "worker"], ids=["in the web process", "on a worker"])
def execution_mode(request):
    """Tool settings for each execution mode of a read: inline and on a worker."""
    return {"run_on": request.param}


@pytest.fixture(scope="session")
def browser():
    # The headless shell uses half the CPU time of the full browser.
    names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        # If no browser is on the PATH, Playwright uses the one that `make test` installed.
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def open_console(browser):
    """Return a function that opens a page and signs in. Page errors and requests to other hosts fail the test."""
    contexts, errors = [], []

    def open_console(url, name=None, password=None, **options):
        contexts.append(browser.new_context(base_url=url, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("response", lambda response: response.status >= 500 and errors.append(response.url))
        page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        if name:
            page.goto("/")
            page.fill("[name=login]", name)
            page.fill("[name=password]", password)
            with page.expect_navigation():
                page.get_by_role("button", name="Sign in", exact=True).click()
        return page

    yield open_console
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture(scope="session")
def password_hash():
    return make_password(PASSWORD)


@pytest.fixture
def console(scenario, open_console, password_hash):
    """Return a function that opens a signed-in page, and navigates to the path `at` if it is set."""

    def console(name="ada", at=None, **options):
        User.objects.filter(name=name).update(password=password_hash)
        client, page = Client(), open_console(scenario.url, **options)
        client.force_login(User.objects.get(name=name))
        cookie = settings.SESSION_COOKIE_NAME
        page.context.add_cookies([{"name": cookie, "value": client.cookies[cookie].value, "url": scenario.url}])
        if at:
            page.goto(at)
        return page

    return console


@pytest.fixture
def notes(request, tmp_path):
    notes = NotesServer(tmp_path, getattr(request, "param", "modern")).start()
    yield notes
    notes.stop()


def get_install_directory(name):
    directory = Path(sys.prefix) / name
    if not directory.exists():
        pytest.skip(f"`make test` installs {name}.")
    return directory


@pytest.fixture
def programs():
    return get_install_directory("programs")


@pytest.fixture
def released_toolhub():
    return get_install_directory("release") / "bin/toolhub"


@pytest.fixture
def node_modules():
    return get_install_directory("node/node_modules")
