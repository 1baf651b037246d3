"""Call ids are UUIDv7, so they sort chronologically and a time period is a range of ids."""

from datetime import UTC, datetime
from uuid import UUID, uuid7


def generate_id() -> str:
    return str(uuid7())


def compute_min_id(timestamp: datetime) -> UUID:
    return UUID(int=max(0, int(timestamp.timestamp() * 1000)) << 80)


def extract_id_timestamp(pk: UUID) -> datetime:
    return datetime.fromtimestamp((pk.int >> 80) / 1000, UTC)


def generate_id_at(timestamp: datetime) -> str:
    """Generate an id with the given `timestamp`, for synthetic history."""
    return str(UUID(int=compute_min_id(timestamp).int | uuid7().int & (1 << 80) - 1))
