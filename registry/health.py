"""Records whether each source responded when it was last used."""

from audit.consumers import fetch_rows
from toolhub.common.strict_json import escape_unstorable

# A single statement: every process writes this row, and one that stalled in a transaction would block the others.
_UPSERT_STATUS = """
    INSERT INTO registry_sourcestatus (source_id, {at}, last_error, encrypted_document_url, ignored_keys)
    SELECT id, statement_timestamp(), %s, '', '{{}}' FROM registry_source WHERE name = %s
    ON CONFLICT (source_id) DO UPDATE SET {at} = excluded.{at},
        last_error = coalesce(nullif(excluded.last_error, ''), registry_sourcestatus.last_error)
"""


def record_source_health(source_name: str, error: str) -> None:
    """Record the status of `build_source_name`. An empty `error` means success."""
    fetch_rows(
        _UPSERT_STATUS.format(at="last_error_at" if error else "last_ok_at"), [escape_unstorable(error), source_name]
    )
