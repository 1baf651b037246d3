"""A mock OpenID Connect provider on loopback that issues tokens with the claims set by the test."""

import base64
import hashlib
import time
from urllib.parse import parse_qs, urlencode

from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.service import MockResponse
from tests.support.tokens import SigningKey


class MockOidcProvider:
    def __init__(self, service):
        self.url, self.claims = service.url, {}
        self.signing_key = SigningKey("first", rsa.generate_private_key(65537, 2048), "RS256")
        routes = {
            "authorization_endpoint": "/authorize",
            "token_endpoint": "/token",
            "userinfo_endpoint": "/me",
            "jwks_uri": "/keys",
        }
        service.set_responses(
            "/.well-known/openid-configuration",
            MockResponse({"issuer": self.url} | {name: self.url + path for name, path in routes.items()}),
        )
        service.set_responses("/authorize", self._handle_authorize)
        service.set_responses("/token", self._handle_token)
        service.set_responses("/me", lambda request: MockResponse(self.claims))
        service.set_responses("/keys", lambda request: MockResponse({"keys": [self.signing_key.jwk]}))

    def issue_token(self, **claims):
        return self.signing_key.sign_token(iss=self.url, iat=int(time.time()), **claims)

    def _handle_authorize(self, request):
        [self._challenge], [redirect_uri], [state] = (
            request.query[name] for name in ("code_challenge", "redirect_uri", "state")
        )
        return MockResponse(
            status=302, headers={"Location": f"{redirect_uri}?{urlencode({'code': 'c', 'state': state})}"}
        )

    def _handle_token(self, request):
        form = parse_qs(request.body.decode())
        challenge = (
            base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"][0].encode()).digest()).rstrip(b"=").decode()
        )
        if challenge != self._challenge or form["client_secret"] != ["client-secret"]:
            return MockResponse({"error": "invalid_grant"}, 400)
        return MockResponse({"access_token": "a", "token_type": "Bearer", "id_token": self.issue_token(**self.claims)})
