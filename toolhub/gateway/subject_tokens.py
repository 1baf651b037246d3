"""Verifies the JWT that a host forwards from its identity provider. No error message contains a part of the token."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jwt
from django.utils.translation import gettext as _

from audit.subjects import PROVIDER_ORIGIN
from toolhub.access.claims import get_claim
from toolhub.access.keys import MAX_SUBJECT_LENGTH
from toolhub.access.specs import IdentityProviderSpec
from toolhub.common import strict_json
from toolhub.common.errors import ToolhubError
from toolhub.gateway.signing_keys import ALGORITHMS, SigningKeys

MAX_TOKEN_BYTES = 16 * 1024
MAX_CACHED_TOKENS = 10_000
# Applies to `nbf` and `iat`, because the provider's clock may be ahead. `exp` has no leeway.
_LEEWAY_S = 60


class InvalidSubjectToken(ToolhubError):
    http_status = 401

    def __init__(self, reason: str) -> None:
        super().__init__(_("Toolhub-Subject-Token is invalid. {reason}").format(reason=reason))


class ProviderUnavailable(ToolhubError):
    http_status = 503


class TokenClaims(NamedTuple):
    subject: str
    attributes: dict[str, Any]
    expires_at: float


class TokenVerifier:
    def __init__(
        self, provider: IdentityProviderSpec, keys: SigningKeys, clock: Callable[[], float] = time.time
    ) -> None:
        self.provider, self.keys, self.origin = provider, keys, PROVIDER_ORIGIN + provider.name
        self._clock = clock
        # By the token's digest: the version of the key set that verified it, and its claims.
        self._cache: OrderedDict[bytes, tuple[int, TokenClaims]] = OrderedDict()

    async def verify_token(self, token: bytes) -> TokenClaims:
        digest = hashlib.sha256(token).digest()
        entry = self._cache.get(digest)
        if entry is None or entry[0] != self.keys.version or self.keys.is_expired:
            claims = self._extract_claims(await self._decode_token(token))
            entry = self._cache[digest] = self.keys.version, claims
            if len(self._cache) > MAX_CACHED_TOKENS:
                self._cache.popitem(last=False)
        if entry[1].expires_at <= self._clock():
            raise InvalidSubjectToken(_("It has expired."))
        return entry[1]

    async def _decode_token(self, token: bytes) -> dict[str, Any]:
        if len(token) > MAX_TOKEN_BYTES:
            raise InvalidSubjectToken(_("It is longer than {limit:,} bytes.").format(limit=MAX_TOKEN_BYTES))
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise InvalidSubjectToken(
                    _("Its algorithm must be one of {names}.").format(names=", ".join(ALGORITHMS))
                )
            if (payload := self._decode_with_cached_keys(token, header)) is None:
                await self.keys.refetch_keys()
                payload = self._decode_with_cached_keys(token, header)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidSubjectToken(self._describe_error(error)) from None
        if payload is not None:
            return payload
        if self.keys.error and not self.keys.find_keys(header.get("kid"), header["alg"]):
            message = _("The signing keys of the identity provider “{name}” could not be fetched. {reason}")
            raise ProviderUnavailable(message.format(name=self.provider.name, reason=self.keys.error))
        raise InvalidSubjectToken(_("No key of the identity provider matches its signature."))

    def _decode_with_cached_keys(self, token: bytes, header: dict[str, Any]) -> dict[str, Any] | None:
        for key in self.keys.find_keys(header.get("kid"), header["alg"]):
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(
                    token,
                    key,
                    algorithms=[key.algorithm_name],
                    issuer=self.provider.issuer,
                    audience=self.provider.audience,
                    leeway=_LEEWAY_S,
                    options={"require": ["exp", "iss", "aud"], "verify_sub": False, "verify_jti": False},
                )
        return None

    def _extract_claims(self, payload: dict[str, Any]) -> TokenClaims:
        subject = get_claim(payload, self.provider.subject_claim)
        subject = str(subject) if type(subject) is int else subject
        if not (
            isinstance(subject, str) and 0 < len(subject) <= MAX_SUBJECT_LENGTH and strict_json.is_storable(subject)
        ):
            message = _("Its “{claim}” claim must be a string of 1 to {limit} characters.")
            raise InvalidSubjectToken(message.format(claim=self.provider.subject_claim, limit=MAX_SUBJECT_LENGTH))
        attributes = {
            name: value
            for name, claim in self.provider.attributes.items()
            if (value := get_claim(payload, claim)) is not None
        }
        if strict_json.find_violation(attributes):
            raise InvalidSubjectToken(_("A claim that is mapped to an attribute has a value that cannot be stored."))
        return TokenClaims(subject, attributes, int(payload["exp"]))

    def _describe_error(self, error: Exception) -> str:
        match error:
            case jwt.ExpiredSignatureError():
                return _("It has expired.")
            case jwt.ImmatureSignatureError():
                return _("It is not valid yet.")
            case jwt.MissingRequiredClaimError():
                return _("It has no “{claim}” claim.").format(claim=error.claim)
            case jwt.InvalidIssuerError():
                return _("Its issuer must be “{issuer}”.").format(issuer=self.provider.issuer)
            case jwt.InvalidAudienceError():
                return _("Its audience must include “{audience}”.").format(audience=self.provider.audience)
        return _("It is not a well-formed JWT.")
