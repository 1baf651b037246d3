import pytest

from registry.compiled import CompiledSource
from tests.support.scenario import CONSOLE_ACTOR, FILE_ACTOR
from toolhub.common.encryption import encrypt_value
from toolhub.common.permissions import NO_PERMISSIONS
from toolhub.upstreams.secrets.cache import SecretCache
from toolhub.upstreams.secrets.readers import SecretUnavailable, build_data_path, read_secret
from toolhub.upstreams.secrets.references import validate_references


@pytest.mark.parametrize(
    ("actor", "reference", "is_allowed"),
    [
        (FILE_ACTOR, "file:/run/secrets/crm", True),
        (FILE_ACTOR, "file:relative", False),
        (FILE_ACTOR, "vault:secret/crm", False),
        (CONSOLE_ACTOR, "file:/run/secrets/crm", False),
        (CONSOLE_ACTOR, "vault:secret/console/crm#key", True),
        (CONSOLE_ACTOR, "vault:secret/console-old#key", False),
        (CONSOLE_ACTOR, "vault:secret/console/../crm#key", False),
        (CONSOLE_ACTOR, "vault:secret/console/%2e%2e/crm#key", False),
        (CONSOLE_ACTOR._replace(permissions=NO_PERMISSIONS), "vault:secret/console/crm#key", False),
    ],
)
def test_validate_references_checks_syntax_and_actor(actor, reference, is_allowed):
    assert (not list(validate_references(actor, ("secret",), f"${{{reference}}}", previous_text=""))) == is_allowed


@pytest.mark.parametrize(
    ("content", "reason"), [(b" \n", "empty"), (b"\xff", "UTF-8"), (b"x" * 70_000, "larger")], ids=len
)
def test_read_secret_rejects_unusable_file(tmp_path, content, reason):
    (tmp_path / "secret").write_bytes(content)
    with pytest.raises(SecretUnavailable, match=reason):
        read_secret(f"file:{tmp_path}/secret")


@pytest.mark.parametrize("mount_path", ["team/kv/", "namespace/team/kv/"])
def test_build_data_path_inserts_data_after_mount(mount_path):
    assert build_data_path("team/kv/crm", mount_path) == "team/kv/data/crm"


def test_cache_rereads_after_expiry_or_rejection():
    values, now = iter("abc"), 0
    cache = SecretCache(lambda reference: next(values), lambda: now)

    def load_value():
        return cache.load_values_blocking(["file:/a"])["file:/a"]

    assert [load_value(), load_value()] == ["a", "a"]
    now = 3
    assert load_value() == "b"
    cache.invalidate_values({"file:/a": "a"})
    assert load_value() == "b"
    cache.invalidate_values({"file:/a": "b"})
    assert load_value() == "c"


def test_resolved_program_has_value_and_keeps_identity(tmp_path):
    (tmp_path / "key").write_text("line 1\nline 2\n")
    name = f"file:{tmp_path}/key"
    definition = {"name": "notes", "kind": "mcp", "command": ["server"], "env": {"KEY": f"${{{name}}}"}}
    source = CompiledSource(definition, encrypt_value({name: f"${{{name}}}"}), 1)
    program = source.resolve_references_blocking().endpoint.program
    assert (program.env, program.unresolved) == ((("KEY", "line 1\nline 2"),), source.endpoint.program)
