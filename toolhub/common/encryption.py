"""Encryption at rest and keyed digests, with one derived key for each purpose."""

import base64
import hmac
import os
from contextlib import suppress
from functools import cache
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings

from toolhub.common.exact_json import decode_json, encode_json

_VERSION_PREFIX = "v1:"
_NONCE_BYTES = 12


@cache
def derive_keys(purpose: str) -> tuple[bytes, ...]:
    """Return the current key for `purpose`, followed by the rotated keys, which are used only to read older data."""
    return tuple(hmac.digest(key.encode(), purpose.encode(), "sha256") for key in settings.TOOLHUB_SECRET_KEYS)


def get_lookup_key(purpose: str) -> bytes:
    """Return the oldest key, for digests that index stored rows. If rotation changed it, a retried write would be
    resent.
    """
    return derive_keys(purpose)[-1]


def encrypt_value(value: Any) -> str:
    return _encrypt_bytes(encode_json(value))


def decrypt_value(ciphertext: str) -> Any:
    return decode_json(_decrypt_bytes(ciphertext))


def reencrypt_value(ciphertext: str) -> str:
    return _encrypt_bytes(_decrypt_bytes(ciphertext))


def compute_keyed_digest(purpose: str, message: bytes) -> str:
    return hmac.digest(get_lookup_key(purpose), message, "sha256")[:20].hex()


def compute_key_fingerprints() -> list[str]:
    """Return the fingerprint of the current key set, followed by the fingerprint from before each rotation."""
    newer_keys = derive_keys("fingerprint")[:-1]
    return [compute_keyed_digest("fingerprint", b"".join(newer_keys[start:])) for start in range(len(newer_keys) + 1)]


def _encrypt_bytes(plaintext: bytes) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    return (
        _VERSION_PREFIX
        + base64.b64encode(nonce + AESGCM(derive_keys("encryption")[0]).encrypt(nonce, plaintext, None)).decode()
    )


def _decrypt_bytes(ciphertext: str) -> bytes:
    raw = base64.b64decode(ciphertext.removeprefix(_VERSION_PREFIX))
    for key in derive_keys("encryption"):
        with suppress(InvalidTag):
            return AESGCM(key).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], None)
    raise InvalidTag
