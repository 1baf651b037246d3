"""Fetches the candidate approvers of a call that is being held."""

from collections.abc import Collection

import msgspec

from approvals.specs import END_USER
from toolhub.access.models import User
from toolhub.execution.storage.database import Database

_MEMBERS = """
    SELECT u.id, u.name, u.definition FROM auth_group g JOIN access_user_groups m ON m.group_id = g.id
    JOIN access_user u ON u.id = m.user_id WHERE g.name = ANY(%s) AND u.is_active
"""
# A text search of the definition, which may also match a user who only has this string in another field.
_END_USERS = "SELECT id, name, definition FROM access_user WHERE is_active AND strpos(definition, %s) > 0"


async def fetch_candidates(database: Database, groups: Collection[str], subject: str) -> list[User]:
    """Return a superset of the eligible users, which `approvals.eligibility.list_eligible` filters."""
    rows = list(await database.fetch_rows(_MEMBERS, [list(groups)]))
    if END_USER in groups and subject:
        rows += await database.fetch_rows(_END_USERS, [msgspec.json.encode(subject).decode()])
    return [User(pk=pk, name=name, definition=msgspec.json.decode(definition)) for pk, name, definition in set(rows)]
