"""Obtains an OAuth access token as an MCP client and its user's browser would."""

import re
import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256

import httpx

from benchmarks.harness import Toolhub

_REDIRECT_URI = "http://127.0.0.1/callback"


def fetch_access_token(toolhub: Toolhub, user: str, agent: str) -> str:
    link = toolhub.run_command("sign-in-link", user).stdout.strip()
    password, verifier = secrets.token_urlsafe(), secrets.token_urlsafe()
    with httpx.Client(base_url=toolhub.url, trust_env=False, timeout=60) as browser:

        def submit_form(url: httpx.URL | str, **fields: str) -> httpx.Response:
            page = browser.get(url, follow_redirects=True).raise_for_status()
            csrf_token = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[0]
            return browser.post(page.url, data={"csrfmiddlewaretoken": csrf_token, **fields})

        submit_form(link, new_password1=password, new_password2=password)
        registration = browser.post("/oauth/register", json={"redirect_uris": [_REDIRECT_URI]}).raise_for_status()
        client = {"client_id": registration.json()["client_id"], "redirect_uri": _REDIRECT_URI}
        challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")
        query = client | {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
        redirect = submit_form(httpx.URL("/oauth/authorize", params=query), agent=agent, decision="allow")
        code = httpx.URL(redirect.headers["Location"]).params["code"]
        form = client | {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return str(browser.post("/oauth/token", data=form).raise_for_status().json()["access_token"])
