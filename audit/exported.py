"""A decision as the API and the exports return it. The struct's name and docstring are in the OpenAPI document."""

from collections.abc import Sequence

import msgspec


class Decision(msgspec.Struct, omit_defaults=True):
    """The outcome of one grant, check or policy for the call."""

    outcome: str
    by: str
    rule: str = ""
    detail: str = ""
    after_upstream: bool = False
    enforced: bool = True


def export_decisions(decisions: Sequence[object]) -> list[Decision]:
    """Drop `reason` and `params` from `decisions`, which are `records.Decision` structs or their stored JSON."""
    return msgspec.convert(decisions, list[Decision], from_attributes=True)
