"""An OAuth client that speaks plain HTTP, and gives consent through Django's test client."""

from urllib.parse import urlencode

import httpx
from django.test import Client

from tests.support.scenario import make_read_tool, make_write_tool
from toolhub.access.models import User

# The example of RFC 7636, appendix B.
VERIFIER, CHALLENGE = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk", "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
REDIRECT_URI = "http://127.0.0.1/callback"
EMMA = {"name": "emma", "email": "emma@example.com", "groups": ["staff", "sales"]}


def setup_sign_in(scenario):
    """Let emma sign in as `bot`, whose refunds she must confirm. Return a client with the agent's key."""
    scenario.apply_config(users=[EMMA])
    rule = "subject.verified && 'sales' in subject.groups && subject.email == subject.id + '@example.com'"
    return scenario.setup_agent(
        make_read_tool(),
        make_write_tool(),
        grants=[{"tools": ["*"], "require": rule}],
        policies=[{"name": "confirm", "tools": ["refund"], "stages": [{"by": "user"}]}],
        agent={"oauth": {"groups": ["staff"]}, "description": "Orders and refunds."},
    )


def post_mcp_call(url, token, tool="get_order", **headers):
    headers |= {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {"order_id": "1"}}}
    return httpx.post(f"{url}/mcp", json=body, headers=headers, trust_env=False, verify=False, timeout=60)


class OAuthClient:
    def __init__(self, scenario, client_id=None):
        self.url, self.browser = scenario.url, Client(headers={"host": "localhost"})
        self.browser.force_login(User.objects.get(name="emma"))
        self.client_id = client_id or self.register().json()["client_id"]

    def post(self, endpoint, **options):
        return httpx.post(f"{self.url}/oauth/{endpoint}", trust_env=False, verify=False, timeout=60, **options)

    def register(self, **metadata):
        return self.post("register", json={"client_name": "Desk", "redirect_uris": [REDIRECT_URI], **metadata})

    def build_authorization_path(self, **overrides):
        query = {"client_id": self.client_id, "redirect_uri": REDIRECT_URI, "response_type": "code", "state": "s1"}
        query |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256", "resource": f"{self.url}/mcp"}
        return "/oauth/authorize?" + urlencode({name: value for name, value in (query | overrides).items() if value})

    def submit_consent(self, decision="allow", agent="bot", **overrides):
        return self.browser.post(self.build_authorization_path(**overrides), {"decision": decision, "agent": agent})

    def fetch_code(self):
        return httpx.URL(self.submit_consent()["Location"]).params["code"]

    def redeem_code(self, code, **overrides):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER}
        return self.post("token", data=form | {"client_id": self.client_id, "redirect_uri": REDIRECT_URI} | overrides)

    def fetch_tokens(self):
        return self.redeem_code(self.fetch_code()).raise_for_status().json()

    def refresh_tokens(self, tokens):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"], "client_id": self.client_id}
        return self.post("token", data=form)

    def call_tool(self, tokens, tool="get_order", **headers):
        return post_mcp_call(self.url, tokens["access_token"], tool, **headers)
