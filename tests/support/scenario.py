"""The test scenario, API clients and tool builders that tests share."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
from django.db import connection

from registry.importing.imports import Importer
from registry.importing.inputs import ImportInput, UploadInput
from toolhub.access.keys import KeyOptions, create_key
from toolhub.access.models import Agent, User
from toolhub.common.actors import Actor
from toolhub.common.documents import Document
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.configuration.apply import apply_document
from toolhub.execution.models import CallEntry
from toolhub.execution.runtime.snapshot_cache import POLL_S

FILE_ACTOR = Actor("tester", "apply", ALL_PERMISSIONS)
CONSOLE_ACTOR = Actor("ada", "console", ALL_PERMISSIONS)
USER_GROUPS = {"ada": ["admins"], "rita": ["reviewers"], "remy": ["reviewers"], "anna": ["analysts"]}
PASSWORD = "correct horse battery"
ORDER_PROPERTIES = {"order_id": {"type": "string"}}
REFUND_PROPERTIES = {"order_id": {"type": "string"}, "amount": {"type": "number"}}


def make_read_tool(
    name="get_order", path="/orders", properties=ORDER_PROPERTIES, required=(), method="GET", **settings
):
    return {
        "name": name,
        "source": "shop",
        "description": f"The {name} tool.",
        "http": {"method": method, "path": path},
        "side_effect": "readonly",
        "parameters": {"type": "object", "properties": properties, "required": list(required)},
        **settings,
    }


def make_write_tool(name="refund", path="/refunds", properties=REFUND_PROPERTIES, method="POST", **settings):
    return make_read_tool(name, path, properties, method=method, **{"side_effect": "write", **settings})


def get_outcome(reply):
    return reply["error"]["code"] if reply["error"] else reply["status"]


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


def run_concurrently(function, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def run_in_thread(function, *arguments, **options):
    """Call `function` in a new thread, because Playwright may already run an event loop in this one."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments, **options).result()


class ApiClient(httpx.Client):
    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(
            base_url=url, headers=headers, timeout=60, trust_env=False, verify=False, limits=httpx.Limits()
        )
        self.token = token


class AgentClient(ApiClient):
    def post_call(self, tool, arguments=None, *, subject="u1", conversation=None, key=None, headers=None, **body):
        identity_headers = {"Toolhub-Subject": subject, "Toolhub-Conversation": conversation, "Idempotency-Key": key}
        headers = {name: value for name, value in identity_headers.items() if value} | (headers or {})
        return self.post(
            "/api/v1/calls", content=json.dumps({"tool": tool, "arguments": arguments, **body}), headers=headers
        )

    def call(self, *arguments, **options):
        return _parse_reply(self.post_call(*arguments, **options))

    def result(self, reply, wait=20):
        return _parse_reply(self.get(f"/api/v1/calls/{reply['id']}", params={"wait": wait}))

    def follow_up(self, reply, verb, **body):
        return _parse_reply(self.post(f"/api/v1/calls/{reply['id']}/{verb}", json=body))

    def get_tools(self, **headers):
        return {tool["name"]: tool for tool in self.get("/api/v1/tools", headers=headers).json()["tools"]}


def _parse_reply(response):
    assert response.status_code in (200, 202), response.text
    assert (response.status_code == 202) == (response.json()["status"] == "pending")
    return response.json()


class Scenario:
    def __init__(self, toolhub, service):
        self.toolhub, self.service, self.url = toolhub, service, toolhub.url
        self._clients = []
        self._user_clients = {}
        self.apply_config(users=[{"name": name, "groups": groups} for name, groups in USER_GROUPS.items()])

    def setup_agent(self, *tools, grants=({"tools": ["*"]},), policies=(), source=None, agent=None, environment=None):
        """Configure the source `shop`, the role `support` and the agent `bot`. Return a client for that agent."""
        self.apply_config(
            sources=[self.build_source(**source or {})],
            tools=list(tools),
            roles=[{"name": "support", "grants": list(grants)}],
            agents=[{"name": "bot", "roles": ["support"], "owner": "ada", **(agent or {})}],
            approval_policies=list(policies),
            environment=environment,
        )
        # An unknown key makes a process reload its configuration, so there is no need to wait for the next poll.
        return self.create_agent_client()

    def build_source(self, **settings):
        return {"name": "shop", "base_url": self.service.url, "allow_private_network": True, **settings}

    def apply_config(self, text=None, *, environment=None, dry_run=False, prune=False, force=False, **sections):
        content = text if isinstance(text, bytes) else (text or json.dumps(sections)).encode()
        document = Document(content, "hub.yaml")
        options = {"dry_run": dry_run, "prune": prune, "force": force}
        return apply_document(actor=FILE_ACTOR, document=document, environment=environment or {}, **options)

    def import_document(self, document, source="api", **options):
        """Import `document`, a JSON value or an import input. If it is None, sync `source`."""
        document_input = (
            document
            if isinstance(document, ImportInput | None)
            else UploadInput({"document.json": json.dumps(document).encode()})
        )
        options = {"base_url": self.service.url, "publish": True, **options}

        def run_import():
            with closing(connection):
                return Importer(Actor("tester", "command", ALL_PERMISSIONS), source, **options).run_import(
                    document_input
                )

        return run_in_thread(run_import)

    def grant_tools(self, *grants, policies=()):
        """Grant existing tools to the agent `bot` and return a client for it."""
        roles = [{"name": "support", "grants": list(grants) or [{"tools": ["*"]}]}]
        self.apply_config(roles=roles, agents=[{"name": "bot", "roles": ["support"]}], approval_policies=list(policies))
        return self.create_agent_client()

    def apply_and_wait(self, **sections):
        self.apply_config(**sections)
        self.wait_for_reload()

    def wait_for_reload(self):
        time.sleep(POLL_S * 2)

    def create_agent_client(self, name="bot", **options):
        return self._track_client(
            AgentClient(
                self.url,
                create_key(actor=FILE_ACTOR, holder=Agent.objects.get(name=name), options=KeyOptions(**options))[1],
            )
        )

    def get_user_client(self, name):
        if name not in self._user_clients:
            token = create_key(actor=FILE_ACTOR, holder=User.objects.get(name=name), options=KeyOptions())[1]
            self._user_clients[name] = self._track_client(ApiClient(f"{self.url}/api/v1/manage", token))
        return self._user_clients[name]

    def post_decision(self, reply, verb="approve", by="rita", **body):
        return self.get_user_client(by).post(f"/approvals/{reply['id']}/{verb}", json=body)

    def get_call_record(self, reply):
        return self.get_user_client("anna").get(f"/calls/{reply['id']}").raise_for_status().json()

    def query_calls(self, **conditions):
        return CallEntry.objects.filter(agent_id=Agent.objects.get(name="bot").pk, **conditions).order_by("id")

    def execute_sql(self, statement, *parameters):
        with connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def dump_database(self):
        tables = [name for (name,) in self.execute_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
        return "\n".join(row for table in tables for (row,) in self.execute_sql(f"SELECT t::text FROM {table} t"))

    @contextmanager
    def suspend_processes(self, role):
        processes = self.toolhub.find_processes(role)
        for process in processes:
            process.suspend()
        try:
            yield processes
        finally:
            for process in processes:
                if process.is_running():
                    process.resume()

    def close(self):
        for client in self._clients:
            client.close()

    def _track_client(self, client):
        self._clients.append(client)
        return client
