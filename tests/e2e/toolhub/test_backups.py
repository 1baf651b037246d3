import json
import re
import shutil
import threading
from pathlib import Path
from unittest import mock

from benchmarks.harness import Toolhub, wait_until
from tests.support.authorization_server import store_connection
from tests.support.oauth import EMMA
from tests.support.scenario import AgentClient, get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

FORMAT_1_BACKUP = Path(__file__).with_name("format-1.backup")
OLD_KEY_ONLY_SCRIPT = """
from django.conf import settings
from approvals.models import ApprovalRequest
from approvals.proof import compute_request_mac
from audit.models import Change
from toolhub.common.encryption import decrypt_value, derive_keys
from registry.models import Source

del settings.TOOLHUB_SECRET_KEYS[0]
derive_keys.cache_clear()
Change.objects.create(actor="admin", via="api", action="updated", kind="role", name="all")
card = ApprovalRequest.objects.first()
card.summary = "Forged"
ApprovalRequest.objects.filter(pk=card.pk).update(summary=card.summary, stamp=compute_request_mac(card))
try:
    decrypt_value(Source.objects.get(name="shop").encrypted_secrets)
except Exception as error:
    print(type(error).__name__)
"""


CONSENT_SCRIPT = """
from oauth2_provider.models import Application
from toolhub.access.models import Agent, User
from toolhub.oauth.models import Consent

user, agent = User.objects.get(name="emma"), Agent.objects.get()
Consent.objects.create(user=user, agent=agent, client=Application.objects.create())
"""


def build_configuration(url):
    source = {"name": "shop", "base_url": url, "allow_private_network": True, "headers": {"X-Token": "s3cret-value"}}
    return {
        "sources": [source, source | {"name": "crm", "auth": {"type": "user_token"}}],
        "tools": [
            make_read_tool(),
            make_read_tool("get_contact", source="crm"),
            make_write_tool(),
            make_write_tool("risky", risk="high"),
        ],
        "users": [EMMA],
        "roles": [{"name": "all", "grants": [{"tools": ["*"]}]}],
        "agents": [{"name": "bot", "roles": ["all"], "oauth": {"groups": ["staff"]}}],
    }


def test_restore_and_key_rotation_preserve_log_secrets_and_idempotency(tmp_path, service):
    file, new, release = tmp_path / "all.backup", Toolhub(tmp_path / "new"), threading.Event()
    service.set_responses("/refunds", MockResponse(), MockResponse(until=release))
    with Toolhub(tmp_path / "old").run_server("--web-workers", "1") as old:
        old.apply_configuration(build_configuration(service.url))
        key = old.create_key("bot")
        with AgentClient(old.url, key) as bot:
            # Advance the old server's transaction ids beyond the new server's.
            assert {get_outcome(bot.call("get_order")) for _call in range(50)} == {"success"}
            store_connection(bot, {"access_token": "personal-token-1"}, source="crm").raise_for_status()
            finished = bot.call("refund", key="once")
            bot.follow_up(bot.call("risky", {"amount": 1}), "cancel")
            unfinished = [bot.call(tool, {"amount": 2}, wait=0) for tool in ("refund", "risky")]
        wait_until(
            lambda: len(service.get_requests("/refunds")) == 2 and (old.data_directory / "checkpoint.json").exists()
        )
        shutil.copy(old.data_directory / "checkpoint.json", tmp_path)
        old.run_command("shell", "--no-imports", "-c", CONSENT_SCRIPT)
        old.run_command("backup", str(file))
        release.set()
        assert old.run_command("rotate-key", check=False).stderr == "Stop Toolhub first.\n"
        both_keys = f"{'n' * 32} {old.get_instance_variables()['TOOLHUB_SECRET_KEY']}"
        migrate_result = old.run_command(
            "migrate", check=False, **old.get_instance_variables() | {"TOOLHUB_SECRET_KEY": both_keys}
        )
        assert len((old.data_directory / "secret.key").read_text().split()) == 1
        assert "Processes with the old secret key are running" in migrate_result.stderr

    (tmp_path / "cut.backup").write_bytes(file.read_bytes()[:-100])
    assert "not a complete" in new.run_command("restore", str(tmp_path / "cut.backup"), check=False).stderr
    assert "settle: 2" in new.run_command("restore", str(file)).stderr
    assert "The new secret key is in force" in new.run_command("rotate-key").stderr
    with new.run_server("--web-workers", "1"), AgentClient(new.url, key) as bot:
        assert [get_outcome(bot.result(reply)) for reply in unfinished] == ["outcome_unknown"] * 2
        assert (get_outcome(bot.call("get_order")), service.requests[-1].headers["x-token"]) == (
            "success",
            "s3cret-value",
        )
        assert get_outcome(bot.call("get_contact")) == "success"
        assert service.requests[-1].headers["authorization"] == "Bearer personal-token-1"
        assert bot.call("refund", key="once") == finished | {"replayed": True, "content": mock.ANY}
        wait_until(
            lambda: new.count_rows("insights_rollup WHERE level = 'all' AND grain = 86400 AND calls = 57"), 60, 0.5
        )
        assert new.count_rows("oauth_consent WHERE is_revoked") == 1
        assert "intact" in new.run_command("audit", "verify", "--checkpoint", str(tmp_path / "checkpoint.json")).stderr
        assert "already has a database" in new.run_command("restore", str(file), check=False).stderr
        assert new.run_command("shell", "--no-imports", "-c", OLD_KEY_ONLY_SCRIPT).stdout == "InvalidTag\n"
    new.run_command("rotate-key")
    findings = new.run_command("audit", "verify", check=False).stdout
    assert re.findall("change \\d|approval request", findings) == [mock.ANY, "approval request"], findings
    assert (len(service.get_requests("/refunds")), file.stat().st_mode & 0o077) == (2, 0)


def test_format_1_backup_restores_with_latest_migrations(tmp_path):
    toolhub = Toolhub(tmp_path / "data")
    toolhub.run_command("restore", str(FORMAT_1_BACKUP))
    calls = [json.loads(line) for line in toolhub.run_command("audit", "export").stdout.splitlines()]
    assert [(call["tool"], call["error_code"]) for call in calls] == [
        ("get_order", None),
        ("refund", None),
        ("risky", "outcome_unknown"),
    ]
    assert "intact" in toolhub.run_command("audit", "verify").stderr
