"""Reads the content of the pending requests whose tool has `store_payloads: none`."""

from collections.abc import Iterable
from copy import copy

import msgspec

from approvals.models import ApprovalRequest, ApprovalState
from audit.consumers import fetch_rows
from toolhub.common.encryption import decrypt_value


class _HeldPayload(msgspec.Struct):
    encrypted_review: str = ""


def load_held_content(requests: Iterable[ApprovalRequest]) -> list[ApprovalRequest]:
    """Replace each such request with a copy that has its content. A copy is for display, and must not be saved."""
    requests_by_id = {request.pk: request for request in requests}
    ids = [
        pk for pk, request in requests_by_id.items() if request.state == ApprovalState.PENDING and request.lacks_content
    ]
    for pk, body in fetch_rows("SELECT id, body FROM execution_opencall WHERE id = ANY(%s)", [ids]) if ids else ():
        if encrypted_review := msgspec.json.decode(body, type=_HeldPayload).encrypted_review:
            request = requests_by_id[pk] = copy(requests_by_id[pk])
            request.has_transient_content = True
            for name, value in decrypt_value(encrypted_review).items():
                setattr(request, name, value)
    return list(requests_by_id.values())
