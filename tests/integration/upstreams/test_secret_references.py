import base64
import os
import subprocess
from argparse import Namespace
from contextlib import suppress

import httpx
import pytest
from standardwebhooks import Webhook

from benchmarks.harness import wait_until
from registry.models import Source
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.scripted_mcp import ScriptedMcp, build_result
from tests.support.service import MockResponse
from toolhub.commands.doctor import run_diagnostics
from toolhub.common.errors import ToolhubError
from toolhub.upstreams.secrets.readers import SecretUnavailable, read_secret


@pytest.fixture
def vault(programs):
    url, token = os.environ["VAULT_ADDR"], os.environ["VAULT_TOKEN"]
    options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={token}", f"-dev-listen-address={url[7:]}"]
    with (
        subprocess.Popen([programs / "bin/vault", "server", *options], stdout=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"{url}/v1", headers={"X-Vault-Token": token}, trust_env=False) as client,
    ):

        def is_ready():
            with suppress(httpx.TransportError):
                return client.post("/secret/data/ready", json={"data": {"ready": "yes"}}).is_success

        try:
            wait_until(is_ready)
            client.process = process
            yield client
        finally:
            process.kill()


def require_token(scenario, token):
    def respond(request):
        header = request.headers["authorization"]
        return MockResponse({"echo": header}, 200 if header == f"Bearer {token}" else 401)

    scenario.service.set_responses("/refunds", respond)


def test_vault_reference_follows_rotation_and_reports_errors(scenario, vault, monkeypatch, tmp_path):
    headers = {"Authorization": "Bearer ${vault:secret/crm#token}"}
    bot = scenario.setup_agent(make_write_tool(retries=0), source={"headers": headers})
    for amount, token in enumerate(("first-vault-value", "second-vault-value")):
        vault.post("/secret/data/crm", json={"data": {"token": token, "empty": ""}}).raise_for_status()
        require_token(scenario, token)
        assert bot.call("refund", {"amount": amount})["data"] == {"echo": "Bearer [secret]"}
    assert "vault-value" not in scenario.dump_database()

    vault.post("/sys/mounts/team/kv", json={"type": "kv", "options": {"version": "1"}}).raise_for_status()
    vault.post("/team/kv/crm", json={"token": "version-1"}).raise_for_status()
    assert read_secret("vault:team/kv/crm#token") == "version-1"
    for location, reason in (("crm#other", "this key"), ("crm#empty", "empty"), ("other#token", "no secret")):
        with pytest.raises(SecretUnavailable, match=reason):
            read_secret(f"vault:secret/{location}")

    vault.put("/sys/policy/crm", json={"policy": 'path "secret/data/crm" { capabilities = ["read"] }'})
    (tmp_path / "token").write_text(
        vault.post("/auth/token/create", json={"policies": ["crm"]}).json()["auth"]["client_token"] + "\n"
    )
    monkeypatch.setenv("TOOLHUB_VAULT_TOKEN_FILE", str(tmp_path / "token"))
    assert read_secret("vault:secret/crm#token") == "second-vault-value"
    with pytest.raises(SecretUnavailable, match="denied"):
        read_secret("vault:team/kv/crm#token")

    vault.process.kill()
    vault.process.wait()
    require_token(scenario, "third-vault-value")
    reply = bot.call("refund", {"amount": 3})
    assert (get_outcome(reply), "Vault could not be reached" in reply["content"]) == ("upstream_error", True)


def test_missing_file_leaves_write_unsent(scenario, tmp_path, capsys):
    reference = f"${{file:{tmp_path}/missing}}"
    reply = scenario.setup_agent(make_write_tool(), source={"query": {"key": reference}}).call("refund")
    assert (get_outcome(reply), scenario.service.requests) == ("upstream_error", [])
    assert ("does not exist" in reply["content"], str(tmp_path) in reply["content"]) == (True, False)
    with pytest.raises(ToolhubError):
        run_diagnostics(Namespace())
    assert reference in capsys.readouterr().out


def test_rotation_keeps_approval(scenario, tmp_path):
    (path := tmp_path / "token").write_text("first-file-value\n")
    bot = scenario.setup_agent(
        make_write_tool(),
        source={"headers": {"Authorization": f"Bearer ${{file:{path}}}"}},
        policies=[{"name": "refunds", "tools": ["refund"], "stages": [{"by": "reviewers"}]}],
    )
    reply = bot.call("refund")
    path.write_text("second-file-value\n")
    require_token(scenario, "second-file-value")
    scenario.post_decision(reply).raise_for_status()
    assert get_outcome(bot.result(reply)) == "success"


def test_rotation_keeps_mcp_session(scenario, tmp_path):
    path, server = tmp_path / "key", ScriptedMcp(scenario, "stateful")
    bot = server.connect_agent(headers={"X-Key": f"${{file:{path}}}"})
    server.answer_call = lambda request, http_request: (
        build_result(request) if http_request.headers["x-key"] == path.read_text() else MockResponse(status=401)
    )
    for value in ("first-file-value", "second-file-value"):
        path.write_text(value)
        assert get_outcome(bot.call("save", {"n": len(value)}, conversation="c1")) == "success"
    assert server.get_methods().count("initialize") == 1


def test_api_keeps_reference_only_for_same_destination(scenario):
    scenario.setup_agent(make_read_tool(), source={"headers": {"X-Key": "${file:/run/secrets/crm}"}})
    admin = scenario.get_user_client("ada")

    def put_source(**changes):
        source = Source.objects.get(name="shop")
        return admin.put("/sources/shop", json=source.definition | changes | {"revision": source.revision})

    assert put_source(description="Edited.").is_success
    for changes in (
        {"base_url": f"{scenario.service.url}/other"},
        {"query": {"key": "${file:/run/secrets/crm}"}},
        {"headers": {"X-Key": "${vault:secret/crm#token}"}},
    ):
        assert "only `toolhub apply`" in put_source(**changes).text
    assert put_source(headers={"X-Key": "${vault:secret/console/crm#token}"}).is_success


def test_import_rejects_reference_in_document(scenario):
    document = {"openapi": "3.1.0", "paths": {"/a": {"get": {"operationId": "a"}}}, "security": [{"main": []}]}
    scheme = {"type": "apiKey", "in": "cookie", "name": "${file:/run/secrets/crm}"}
    with pytest.raises(ToolhubError, match="cannot refer to a file"):
        scenario.import_document(document | {"components": {"securitySchemes": {"main": scheme}}})


def test_channel_resolves_references_at_delivery(scenario, tmp_path):
    secret = "whsec_" + base64.b64encode(b"x" * 32).decode()
    (tmp_path / "secret").write_text(secret)
    (tmp_path / "url").write_text(f"{scenario.service.url}/hook")
    fields = {name: f"${{file:{tmp_path}/{name}}}" for name in ("url", "secret")}
    scenario.apply_config(channels=[{"name": "hook", "kind": "webhook", "allow_private_network": True, **fields}])
    policy = {"name": "refunds", "tools": ["refund"], "stages": [{"by": "reviewers"}]}
    scenario.setup_agent(make_write_tool(), policies=[policy]).call("refund")
    request = wait_until(lambda: scenario.service.get_requests("/hook"), 20)[0]
    assert Webhook(secret).verify(request.body, request.headers)["type"].startswith("approval")
