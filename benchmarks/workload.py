"""The tools, rules and calls that the speed benchmarks use. Unspecified settings have Toolhub's defaults."""

import time
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks.harness import Toolhub, Upstream
from benchmarks.load import LoadTarget

AGENT, TOKEN_AGENT = "bench", "bench-jwt"
SCHEMA = {
    "type": "object",
    "properties": {"user_id": {"type": "string"}, "order": {"type": "string"}},
    "required": ["user_id", "order"],
}
ARGUMENTS = {"user_id": "u1", "order": "@N@"}
POLICY_RULES = (
    "size(args.order) < 64",
    "!args.order.startsWith('test-')",
    "args.user_id.matches('^u[0-9]+$')",
    "!(subject.id in ['u2', 'u3'])",
    "now.getHours('UTC') < 24 && agent.name != 'other'",
)
UPSTREAM_MARKER = "shipped-out"


def build_tool(name: str, path: str, side_effect: str, source: str = "upstream", **settings: Any) -> dict[str, Any]:
    return {
        "name": name,
        "source": source,
        "description": "Gives one order's state.",
        "http": {"method": "POST", "path": path},
        "side_effect": side_effect,
        "parameters": SCHEMA,
        **settings,
    }


def build_configuration(upstream: Upstream, *, extra_tools: int = 0, extra_roles: int = 0) -> dict[str, Any]:
    tools = [
        build_tool("read", "/instant", "readonly"),
        build_tool("policy_read", "/instant", "readonly"),
        build_tool("write", "/instant", "write"),
        build_tool("slow_read", "/slow", "readonly"),
        build_tool("slow_write", "/slow", "write"),
        build_tool("effect", "/effect", "write", timeout_ms=3000),
        build_tool("hung_read", "/hang", "readonly", source="hung"),
        build_tool("hung_write", "/hang", "write", source="hung", timeout_ms=10_000),
    ]
    extra = [build_tool(f"extra_{number}", "/instant", "readonly") for number in range(extra_tools)]
    groups = [tools, *(extra[number::extra_roles] for number in range(extra_roles))]
    roles = [
        {
            "name": f"role_{number}",
            "grants": [{"tools": [t["name"] for t in group], "require": "args.user_id == subject.id"}],
        }
        for number, group in enumerate(groups)
    ]
    return {
        "sources": [upstream.build_source("upstream"), upstream.build_source("hung")],
        "tools": tools + extra,
        "roles": roles,
        "agents": [{"name": AGENT, "roles": [role["name"] for role in roles], "oauth": {"groups": ["staff"]}}],
        "users": [{"name": ARGUMENTS["user_id"], "groups": ["staff"]}],
        "policies": [
            {
                "name": "five-rules",
                "tools": ["policy_read"],
                "rules": [{"name": f"rule_{index}", "require": rule} for index, rule in enumerate(POLICY_RULES)],
            }
        ],
    }


def set_up_token_agent(toolhub: Toolhub, upstream: Upstream) -> dict[str, str]:
    """Add an agent with an identity provider, whose key set `upstream` serves. Return the headers of its calls."""
    private_key, jwks_url = rsa.generate_private_key(65537, 2048), f"{upstream.url}/keys"
    jwk = jwt.get_algorithm_by_name("RS256").to_jwk(private_key.public_key(), as_dict=True)
    httpx.put(jwks_url, json={"keys": [jwk]}, trust_env=False).raise_for_status()
    provider = {"name": "company", "issuer": upstream.url, "audience": "toolhub", "jwks_url": jwks_url}
    toolhub.apply_configuration(
        {
            "identity_providers": [provider | {"allow_private_network": True}],
            "agents": [{"name": TOKEN_AGENT, "roles": ["role_0"], "identity_provider": "company"}],
        }
    )
    claims = {"iss": upstream.url, "aud": "toolhub", "sub": "u1", "exp": int(time.time()) + 86400}
    return {
        "Authorization": f"Bearer {toolhub.create_key(TOKEN_AGENT)}",
        "Toolhub-Subject-Token": jwt.encode(claims, private_key, "RS256"),
    }


def build_mcp_target(toolhub: Toolhub, key: str, name: str) -> LoadTarget:
    version = "2026-07-28"
    headers = build_rest_target(toolhub, key, name).headers | {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": version,
        "Mcp-Method": "tools/call",
        "Mcp-Name": name,
    }
    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": name, "arguments": ARGUMENTS, "_meta": meta}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return LoadTarget(f"{toolhub.url}/mcp", headers, body, ('"status":"success"', UPSTREAM_MARKER))


def build_rest_target(toolhub: Toolhub, key: str, name: str) -> LoadTarget:
    headers = {"Authorization": f"Bearer {key}", "Toolhub-Subject": "u1"}
    expected = ('"status":"success"', '"replayed":false', UPSTREAM_MARKER)
    return LoadTarget(f"{toolhub.url}/api/v1/calls", headers, {"tool": name, "arguments": ARGUMENTS}, expected)
