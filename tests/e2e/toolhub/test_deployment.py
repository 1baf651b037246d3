import itertools
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml

from benchmarks.harness import ROOT, find_free_port, is_healthy, wait_until
from tests.support.scenario import AgentClient, get_outcome, make_read_tool, make_write_tool, run_concurrently
from tests.support.service import MockResponse

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
NGINX = """
    user root; daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
    http {{
        access_log off; client_body_temp_path .; proxy_temp_path .;
        fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        {}
    }}
"""


class Node:
    """One service of the Compose file, run as a local process."""

    def __init__(self, scenario, service, *options):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        replacements = {"0.0.0.0": "127.0.0.1", "8000": str(self.port)}
        self._arguments = [
            *(replacements.get(argument, argument) for argument in SERVICES[service]["command"]),
            *options,
        ]
        self._environment = scenario.toolhub.environment | scenario.toolhub.get_instance_variables()
        self.start()

    def start(self):
        self.process = subprocess.Popen([sys.executable, "-m", "toolhub", *self._arguments], env=self._environment)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0

    def wait_until_ready(self):
        wait_until(lambda: is_healthy(f"{self.url}/readyz"), 120, 0.2)


@pytest.fixture
def cluster(scenario, programs, tmp_path):
    """Start two web nodes behind nginx, two workers and a scheduler, in addition to the shared instance's scheduler."""
    with ExitStack() as stack:
        assert Node(scenario, "migrate").process.wait() == 0
        webs = [Node(scenario, "web", "--web-workers", "1") for _node in range(2)]
        workers = [Node(scenario, "worker"), Node(scenario, "worker", "--only", "calls")]
        for node in (*webs, *workers, Node(scenario, "scheduler")):
            stack.callback(node.stop)
        site, port = (ROOT / "examples/nginx.conf").read_text(), find_free_port()
        for example_port, actual_port in {8000: port, 8001: webs[0].port, 8002: webs[1].port}.items():
            site = site.replace(f":{example_port}", f":{actual_port}")
        (tmp_path / "nginx.conf").write_text(NGINX.format(site))
        nginx = subprocess.Popen(
            [programs / "sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], cwd=tmp_path
        )
        stack.callback(stack.enter_context(nginx).terminate)
        for web in webs:
            web.wait_until_ready()
        yield f"http://127.0.0.1:{port}", webs, workers


def test_cluster_shares_state_and_survives_rolling_restart(scenario, cluster):
    url, webs, workers = cluster
    tools = [
        make_read_tool(),
        make_read_tool("limited", rate_limit=5),
        make_read_tool("broken", "/broken", retries=0, breaker={"failures": 3}),
    ]
    token = scenario.setup_agent(*tools, make_write_tool()).token
    scenario.service.set_responses("/broken", MockResponse(status=500))
    with (
        AgentClient(url, token) as bot,
        AgentClient(webs[0].url, token) as one,
        AgentClient(webs[1].url, token) as other,
    ):
        nodes = [one, other]
        assert [get_outcome(nodes[number % 2].call("limited")) for number in range(8)].count("success") == 5
        failures = [get_outcome(nodes[number % 2].call("broken")) for number in range(5)]
        assert failures == ["upstream_error"] * 3 + ["circuit_open"] * 2
        assert len(set(run_concurrently(lambda number: nodes[number % 2].call("refund", key="once")["id"], 12))) == 1
        assert len(scenario.service.get_requests("/refunds")) == 1

        numbers, is_done = itertools.count(), threading.Event()

        def call_until_done():
            replies = []
            while not is_done.wait(0.05):
                replies.append(bot.result(bot.call("refund", {"amount": next(numbers)}), 60))
                assert get_outcome(bot.call("get_order")) == "success"
            return replies

        with scenario.suspend_processes("calls-worker"), ThreadPoolExecutor() as pool:
            callers = [pool.submit(call_until_done) for _caller in range(4)]
            try:
                for web, worker in zip(webs, workers, strict=True):
                    for node in (web, worker):
                        node.stop()
                        node.start()
                    web.wait_until_ready()
            finally:
                is_done.set()
            replies = [reply for caller in callers for reply in caller.result()]
        sent = sorted(request.json["amount"] for request in scenario.service.get_requests("/refunds")[1:])
        assert ({get_outcome(reply) for reply in replies}, sent) == ({"success"}, list(range(len(replies))))

        def get_call_count():
            return (
                scenario.get_user_client("anna").get("/statistics", params={"tool": "limited"}).json()["total"]["calls"]
            )

        assert wait_until(get_call_count, 60) == 8
        scenario.apply_and_wait(roles=[{"name": "support", "grants": [{"tools": ["get_order"]}]}])
        assert {get_outcome(node.call("refund", {"amount": 1})) for node in nodes} == {"unknown_tool"}
        admin = scenario.get_user_client("ada")
        admin.post(f"/keys/{admin.get('/keys', params={'agent': 'bot'}).json()['results'][0]['id']}/revoke")
        scenario.wait_for_reload()
        assert {node.post_call("get_order").status_code for node in nodes} == {401}


def test_compose_file_is_valid_and_requires_secrets(programs):
    def run_compose_config(**variables):
        command = [programs / "bin/docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    assert "DATABASE_PASSWORD" in run_compose_config(TOOLHUB_SECRET_KEY="k").stderr
    assert "TOOLHUB_SECRET_KEY" in run_compose_config(DATABASE_PASSWORD="p").stderr
    services = json.loads(run_compose_config(TOOLHUB_SECRET_KEY="k", DATABASE_PASSWORD="p").stdout)["services"]
    assert services["worker"]["environment"]["DATABASE_URL"] == "postgresql://toolhub:p@postgresql/toolhub"


def test_error_content_uses_agent_language(scenario):
    bot = scenario.setup_agent(make_write_tool(), agent={"language": "zh-hans"})
    scenario.apply_config(agents=[{"name": "other", "roles": ["support"]}])
    contents = [
        client.call("refund", {"amount": []})["content"] for client in (bot, scenario.create_agent_client("other"))
    ]
    assert ["参数" in text for text in contents] == [True, False]


def test_deploy_check_passes_behind_tls(toolhub):
    behind_tls = {"TOOLHUB_URL": "https://hub.example.com", "DJANGO_ALLOW_ASYNC_UNSAFE": ""}
    assert "no issues" in toolhub.run_command("check", "--deploy", **behind_tls).stdout
