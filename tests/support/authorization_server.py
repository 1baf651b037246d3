"""An OAuth authorization server with single-use refresh tokens, and the API that it protects, on a MockService."""

import base64
import hashlib
import secrets
from urllib.parse import parse_qsl

from yarl import URL

from tests.support.service import MockResponse


class AuthorizationServer:
    def __init__(self, service):
        self.service, self.access_tokens, self.refresh_tokens, self.challenges = service, set(), set(), {}
        # Options of each token response, such as `delay` or `until`.
        self.response_options = {}
        self.auth = {
            "type": "user_oauth2",
            "authorization_url": f"{service.url}/authorize",
            "token_url": f"{service.url}/token",
            "client_id": "toolhub",
            "client_secret": "client-secret-1",
        }
        service.set_responses("/authorize", self.authorize_client)
        service.set_responses("/token", self.redeem_grant)
        for path in ("/orders", "/refunds"):
            service.set_responses(path, self.serve_api)

    def issue_tokens(self, expires_in=3600):
        access_token, refresh_token = f"access-{secrets.token_hex(8)}", f"refresh-{secrets.token_hex(8)}"
        self.access_tokens.add(access_token)
        self.refresh_tokens.add(refresh_token)
        return {"access_token": access_token, "refresh_token": refresh_token, "expires_in": expires_in}

    def list_grants(self):
        return [dict(parse_qsl(request.body.decode())) for request in self.service.get_requests("/token")]

    def authorize_client(self, request):
        query, code = {name: values[0] for name, values in request.query.items()}, secrets.token_hex(8)
        self.challenges[code] = query["code_challenge"]
        location = URL(query["redirect_uri"]).with_query(code=code, state=query["state"])
        return MockResponse(status=302, headers={"Location": str(location)})

    def redeem_grant(self, request):
        form = dict(parse_qsl(request.body.decode()))
        with self.service.lock:
            if form["grant_type"] == "authorization_code":
                challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
                is_valid = self.challenges.pop(form["code"], None) == challenge.decode().rstrip("=")
            elif form["grant_type"] == "refresh_token":
                is_valid = form["refresh_token"] in self.refresh_tokens
                self.refresh_tokens.discard(form["refresh_token"])
            else:
                is_valid = True
        if not is_valid:
            return MockResponse({"error": "invalid_grant"}, 400)
        return MockResponse(self.issue_tokens(), **self.response_options)

    def serve_api(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return MockResponse({"echo": token}) if token in self.access_tokens else MockResponse(status=401)


def store_connection(client, tokens, subject="u1", source="shop"):
    return client.put(f"/api/v1/connections/{source}", json=tokens, headers={"Toolhub-Subject": subject})


def list_connected_sources(client, subject="u1"):
    response = client.get("/api/v1/connections", headers={"Toolhub-Subject": subject})
    return [connection["source"] for connection in response.json()["connections"]]
