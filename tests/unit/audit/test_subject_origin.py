from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from audit.macs import build_call_mac_input, compute_call_mac
from audit.records import CallMetadata
from toolhub.access.models import User

ORIGINS = ("", "user", "provider:a", "provider:b")


def test_origin_changes_macs_and_subject_key():
    stated = CallMetadata(id="1", at=datetime.now(UTC), door="rest", agent="bot", agent_id=1, subject="ada")
    calls = [replace(stated, subject_origin=origin) for origin in ORIGINS]
    assert stated.subject_key == "ada"
    assert len({call.subject_key for call in calls}) == len(ORIGINS)
    assert len({compute_call_mac(call, b"", b"key") for call in calls}) == len(ORIGINS)
    assert len({build_call_mac_input(call, b"").compute_mac(b"", b"key") for call in calls}) == len(ORIGINS)


@pytest.mark.parametrize(
    ("subject", "expected_origins"), [("ada", ["", "user"]), ("u1", [""]), ("u2", ["provider:a"]), ("u3", [])]
)
def test_user_matches_subject_only_under_linked_origin(subject, expected_origins):
    user = User(name="ada", definition={"name": "ada", "subjects": ["u1", "provider:a:u2"]})
    assert [origin for origin in ORIGINS if user.is_subject(subject, origin)] == expected_origins
