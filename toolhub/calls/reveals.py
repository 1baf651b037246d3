"""Decrypts the values that a call's record masks or omits, for the users who may see them."""

from typing import Any, Literal

import msgspec
from django.utils.translation import gettext as _

from approvals.decisions import select_visible_requests
from audit.changes import record_change
from audit.records import CallMetadata
from registry.credential_attributes import get_credential_attributes
from registry.models import ToolVersion
from registry.selectors import get_catalogue
from toolhub.access.models import User
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value
from toolhub.common.errors import Forbidden
from toolhub.common.permissions import Permissions
from toolhub.common.placeholders import contains_mask, find_tokens
from toolhub.common.scrubbing import MASK, Scrubber, normalize_field_name
from toolhub.common.templating import as_text
from toolhub.execution.domain.subject_credentials import decrypt_attributes, mask_attributes
from toolhub.execution.models import CallEntry
from toolhub.execution.pipeline.steps.masking import mask_fields
from toolhub.redaction.models import Original, RedactionPolicy, Token
from toolhub.redaction.rules import DEFAULT_RULE, RedactionRules, mask_value
from toolhub.redaction.tokens import compute_token_key, compute_token_scope

MAX_REVEALED_TOKENS = 1000


class RevealedValue(msgspec.Struct):
    kind: Literal["token", "argument"]
    # The token, or the parameter's name.
    name: str
    # False if the value has expired or was erased, or if the token is not from this conversation.
    is_available: bool
    value: Any = None


def can_reveal(call: CallEntry, permissions: Permissions) -> bool:
    """Return whether `permissions` allow a reveal, and the payload of `call` has a value to reveal."""
    payload = call.payload
    return permissions.has_permission("reveal", source=call.source, tool=call.tool) and bool(
        find_tokens([payload.arguments or payload.arguments_sent, payload.data, payload.content])
        or (payload.encrypted_arguments and contains_mask(payload.arguments))
    )


def reveal_values(*, actor: Actor, user: User, call: CallEntry) -> list[RevealedValue]:
    """An approver without `see_payloads` gets only the values in the arguments, which the approval request shows."""
    can_see_payloads = actor.permissions.has_permission("see_payloads", source=call.source, tool=call.tool)
    if not actor.permissions.has_permission("reveal", source=call.source, tool=call.tool) or not (
        can_see_payloads or select_visible_requests(user).filter(pk=call.pk).exists()
    ):
        raise Forbidden(_("Your groups do not allow this. Ask an admin if you need it."))
    payload = call.payload
    arguments = decrypt_value(payload.encrypted_review)["arguments"] if payload.encrypted_review else payload.arguments
    visible = [arguments or payload.arguments_sent, *((payload.data, payload.content) if can_see_payloads else ())]
    values = _reveal_arguments(call, arguments or {}) + _reveal_tokens(call, find_tokens(visible)[:MAX_REVEALED_TOKENS])
    kinds = [value.kind for value in values if value.is_available]
    details = {"call": str(call.pk), "tokens": kinds.count("token"), "arguments": kinds.count("argument")}
    record_change(actor=actor, action="revealed", kind="tool", name=call.tool, after=details)
    return values


def load_omitted_arguments(call: CallEntry) -> dict[str, Any] | None:
    """Return the arguments that `store_payloads` omits, masked as in a record, or None if they have been deleted."""
    policies = [policy.spec for policy in RedactionPolicy.objects.all()]
    rules = RedactionRules(policies, get_catalogue().tools.get(call.tool))
    arguments: dict[str, Any] | None = mask_value(rules.record, _load_original_arguments(call))
    return arguments


def _load_original_arguments(call: CallEntry) -> dict[str, Any] | None:
    """Return the arguments before redaction policies were applied. Their secrets are already masked."""
    originals = Original.objects.filter(call_id=call.pk).values_list("encrypted_fields", flat=True)
    encrypted_fields = call.payload.encrypted_original or originals.order_by("-expires_at").first()
    return decrypt_value(encrypted_fields).get("arguments") if encrypted_fields else None


def _decrypt_arguments(call: CallEntry) -> dict[str, Any]:
    """Return `encrypted_arguments` with secret parameters and the subject's credentials masked."""
    payload = call.payload
    # An inner call may have received its parent's secrets under other names, which cannot be identified here.
    if not payload.encrypted_arguments or (call.parent_id and not payload.is_rerun):
        return {}
    versions = ToolVersion.objects.filter(pk=payload.version_id or 0)
    tools = [*get_catalogue().tools.values(), *(version.spec for version in versions)]
    names = {normalize_field_name(name) for tool in tools for name in tool.secret_parameters}
    arguments = mask_fields(
        decrypt_value(payload.encrypted_arguments), lambda name: normalize_field_name(name) in names, []
    )
    credentials = mask_attributes(decrypt_attributes(payload), get_credential_attributes())[1]
    return dict(Scrubber(credentials).scrub_value(arguments))


def _reveal_arguments(call: CallEntry, stored_arguments: dict[str, Any]) -> list[RevealedValue]:
    masked_arguments = {name: value for name, value in stored_arguments.items() if contains_mask(value)}
    if not masked_arguments:
        return []
    originals = mask_value([DEFAULT_RULE], _load_original_arguments(call) or _decrypt_arguments(call))
    values = []
    for name, stored in masked_arguments.items():
        # Every secret that the record masks must stay masked.
        if name not in originals or as_text(originals[name]).count(MASK) < as_text(stored).count(MASK):
            values.append(RevealedValue("argument", name, False))
        elif originals[name] != stored:
            values.append(RevealedValue("argument", name, True, originals[name]))
    return values


def _reveal_tokens(call: CallEntry, tokens: list[str]) -> list[RevealedValue]:
    metadata = CallMetadata(**{name: getattr(call, name) for name in CallMetadata.__struct_fields__})
    scope = compute_token_scope(metadata, call.payload.key_id)
    keys = {token: compute_token_key(scope, token) for token in tokens}
    rows = Token.objects.in_bulk(keys.values())

    def decrypt_token(token: str, row: Token) -> Any:
        # The label is the name of the field, by which a credential may be recognized.
        label = token[1:].rpartition("_")[0].lower()
        [value] = mask_value([DEFAULT_RULE], {label: decrypt_value(row.encrypted_value)}).values()
        return value

    return [
        RevealedValue("token", token, True, decrypt_token(token, rows[key]))
        if key in rows
        else RevealedValue("token", token, False)
        for token, key in keys.items()
    ]
