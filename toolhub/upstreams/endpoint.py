"""A source's address and authentication settings."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from toolhub.common.specs import Label, ShortText, SpecStruct
from toolhub.upstreams.sandbox.settings import Sandbox


class Auth(SpecStruct, kw_only=True, frozen=True):
    type: Literal["basic", "oauth2", "user_oauth2", "user_token", "token_exchange"]
    username: Label | None = None
    password: ShortText | None = None
    authorization_url: ShortText | None = None
    token_url: ShortText | None = None
    client_id: ShortText | None = None
    client_secret: ShortText | None = None
    client_authentication: Literal["basic", "body"] = "basic"
    scope: ShortText | None = None
    audience: ShortText | None = None
    # The resource indicator of RFC 8707. For an MCP source it defaults to the URL, and "" omits it.
    resource: ShortText | None = None
    # Selects the refresh token grant for a service account.
    refresh_token: Annotated[str, msgspec.Meta(max_length=8000)] | None = None

    @property
    def is_per_subject(self) -> bool:
        return self.type in ("user_oauth2", "user_token", "token_exchange")


class Program(NamedTuple):
    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    cwd: str | None
    sandbox: Sandbox | None = None
    # The same program before its external references were resolved, if it has any.
    unresolved: Program | None = None


class Endpoint(msgspec.Struct, kw_only=True, frozen=True):
    """Values in `headers` and `query` may contain `{subject.id}` and `${SECRET}`, which are substituted for each
    request.
    """

    url: str
    # The source's name.
    source: str = ""
    program: Program | None = None
    allow_private_network: bool = False
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    auth: Auth | None = None
    secrets: dict[str, str] = {}
    # The names in `secrets` that refer to a file or to Vault. Until they are resolved, each value is its own reference.
    references: tuple[str, ...] = ()
    # Set once `references` are resolved. Rotation does not change it, so it identifies MCP sessions.
    unresolved: Endpoint | None = None

    @property
    def referenced_values(self) -> dict[str, str]:
        return {name: self.secrets[name] for name in self.references}
