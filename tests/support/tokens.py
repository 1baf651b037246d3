"""Signing keys and JWTs for a mock identity provider."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


class SigningKey:
    def __init__(self, key_id, private_key=None, algorithm="ES256"):
        self.key_id, self.algorithm = key_id, algorithm
        private_key = private_key or ec.generate_private_key(ec.SECP256R1())
        public_jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key.public_key(), as_dict=True)
        self._key = jwt.Key.load(private_key, algorithm)
        self.jwk = public_jwk | {"kid": key_id}

    def sign_token(self, **claims):
        """A claim whose value is None is omitted."""
        claims = {"aud": "toolhub", "sub": "u1", "exp": int(time.time()) + 600} | claims
        payload = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(payload, self._key, self.algorithm, {"kid": self.key_id} if self.key_id else None)
