import pytest

from registry.credentials import describe_destination, separate_secrets
from registry.specs import SourceSpec

HTTP = {"base_url": "https://shop.example.com"}
OAUTH = {"type": "oauth2", "token_url": "https://id.example.com/a/token", "client_id": "hub", "client_secret": "one"}
COMMAND = {"kind": "mcp", "command": ["server"]}


def describe_source_destination(settings, environment):
    spec = SourceSpec.parse({"name": "token-shop", **settings})
    return describe_destination(*separate_secrets(spec, environment=environment, stored={}, host_changed=False))


@pytest.mark.parametrize(
    ("build_settings", "is_destination"),
    [
        (lambda value: {"base_url": f"https://{value}.example.com"}, True),
        (lambda value: {"base_url": f"https://example.com/{value}"}, True),
        (lambda value: {"kind": "mcp", "url": f"https://example.com/{value}/mcp"}, True),
        (lambda value: {"kind": "mcp", "url": "https://example.com/${MCP_TOKEN}/mcp"}, False),
        (lambda value: HTTP | {"headers": {"X-Tenant": value}}, True),
        (lambda value: HTTP | {"headers": {"Stripe-Account": value}}, True),
        (lambda value: HTTP | {"headers": {"X-Org": "${ORG}"}}, True),
        (lambda value: HTTP | {"query": {"shop": value}}, True),
        (lambda value: HTTP | {"headers": {"Authorization": f"Bearer {value}"}}, False),
        (lambda value: HTTP | {"headers": {"X-Shop": "${MCP_TOKEN}"}}, False),
        (lambda value: HTTP | {"query": {"key": value}}, False),
        (lambda value: HTTP | {"auth": OAUTH | {"client_secret": value}}, False),
        (lambda value: HTTP | {"auth": OAUTH | {"token_url": f"https://id.example.com/{value}"}}, True),
        (lambda value: HTTP | {"auth": {"type": "basic", "username": value, "password": "one"}}, True),
        (lambda value: COMMAND | {"command": ["server", "--database", value]}, True),
        (lambda value: COMMAND | {"command": ["server", "--token", value]}, False),
        (lambda value: COMMAND | {"env": {"DATABASE_URL": f"postgresql://hub:one@{value}/shop"}}, True),
        (lambda value: COMMAND | {"env": {"DATABASE_URL": f"postgresql://hub:{value}@db/shop"}}, False),
        (lambda value: COMMAND | {"env": {"AUTH_HOST": value}}, True),
        (lambda value: {"kind": "python", "code": f"print('{value}')"}, True),
        (lambda value: HTTP | {"description": value, "timeout_ms": ord(value[0])}, False),
    ],
)
def test_describe_destination_ignores_only_credentials(build_settings, is_destination):
    before, after = (
        describe_source_destination(build_settings(value), {"ORG": value, "MCP_TOKEN": value})
        for value in ("a1b2c3d4e5f6a7b8c9d0e1f2", "f9e8d7c6b5a4f3e2d1c0b9a8")
    )
    assert (before != after) == is_destination
