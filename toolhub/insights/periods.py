"""A dashboard's time range, and the rollups and edges that cover it exactly."""

import math
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.errors import Invalid, Problem
from toolhub.insights.models import BLOCK, DAY, GRAINS, HOUR, MINUTE
from toolhub.insights.rollups import MINUTE_RETENTION_S

PRESETS = {
    "1h": (HOUR, gettext_lazy("1 hour")),
    "24h": (DAY, gettext_lazy("24 hours")),
    "7d": (7 * DAY, gettext_lazy("7 days")),
    "30d": (30 * DAY, gettext_lazy("30 days")),
    "90d": (90 * DAY, gettext_lazy("90 days")),
}
# The maximum period length for each chart step.
_STEPS = (
    (2 * HOUR, MINUTE),
    (6 * HOUR, 5 * MINUTE),
    (8 * DAY, HOUR),
    (35 * DAY, 6 * HOUR),
    (400 * DAY, DAY),
    (math.inf, BLOCK),
)
_EARLIEST = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


class Period(NamedTuple):
    """A range of Unix timestamps. Chart steps start at multiples of `step`, so the first and last may be partial."""

    since: float
    until: float
    step: int

    @classmethod
    def from_bounds(cls, since: float, until: float) -> Period:
        """Return the period widened to multiples of its step."""
        has_minutes = since - (until - since) > time.time() - MINUTE_RETENTION_S
        step = next(
            step for max_duration_s, step in _STEPS if until - since <= max_duration_s and (has_minutes or step >= HOUR)
        )
        return cls(int(since // step * step), math.ceil(until / step) * step, step)

    @classmethod
    def from_query(cls, query: Mapping[str, Any], default: str = "24h") -> Period:
        now = time.time()
        if (name := query.get("period") or default) not in PRESETS:
            raise Invalid(Problem(("period",), _("must be one of {values}.").format(values=", ".join(PRESETS))))
        if query.get("since") or query.get("until"):
            until = min(_parse_timestamp(query, "until"), now) if query.get("until") else now
            since = _parse_timestamp(query, "since") if query.get("since") else until - PRESETS[name][0]
            if not _EARLIEST <= since < until:
                raise Invalid(Problem(("since",), _("must be in the past, from 2020 on, and before the end.")))
            return cls(since, until, cls.from_bounds(since, until).step)
        period = cls.from_bounds(now - PRESETS[name][0], now)
        return period._replace(since=period.until - PRESETS[name][0])

    @property
    def previous(self) -> Period:
        return Period(2 * self.since - self.until, self.since, self.step)

    @property
    def starts(self) -> range:
        return range(int(self.since // self.step * self.step), math.ceil(self.until), self.step)

    def get_step(self, start: int) -> Period:
        """Return the part of the step at `start` that lies within the period."""
        return Period(max(start, self.since), min(start + self.step, self.until), self.step)

    @property
    def grain(self) -> int:
        return max(grain for grain in GRAINS if self.step % grain == 0)

    @property
    def times(self) -> tuple[datetime, datetime]:
        return datetime.fromtimestamp(self.since, UTC), datetime.fromtimestamp(self.until, UTC)

    @property
    def query(self) -> dict[str, str]:
        return {
            name: timestamp.isoformat().replace("+00:00", "Z")
            for name, timestamp in zip(("since", "until"), self.times, strict=True)
        }

    @property
    def rollup_filter(self) -> Q:
        return Q(*self.rollup_conditions, _connector=Q.OR)

    @property
    def rollup_conditions(self) -> list[Q]:
        """Conditions for the fewest rollups that cover all but the edges.

        For an ongoing period the last may be coarse.
        """
        since, until = self._get_rollup_bounds()
        until = math.ceil(until / BLOCK) * BLOCK if until > time.time() else until
        # With no condition at all, a query would match every rollup.
        return list(_iter_rollup_conditions(since, until, GRAINS)) or [Q(grain=0)]

    @property
    def edges(self) -> list[tuple[float, float]]:
        """The intervals at both ends that are shorter than the finest rollup retained for that time."""
        since, until = self._get_rollup_bounds()
        intervals = [(self.since, since), (until, self.until)] if since <= until else [(self.since, self.until)]
        return [(start, end) for start, end in intervals if start < end]

    def _get_rollup_bounds(self) -> tuple[int, int]:
        oldest_minute = time.time() - MINUTE_RETENTION_S
        first_grain, last_grain = (MINUTE if end > oldest_minute else HOUR for end in (self.since, self.until))
        return math.ceil(self.since / first_grain) * first_grain, int(self.until // last_grain * last_grain)


def _iter_rollup_conditions(since: int, until: int, grains: tuple[int, ...]) -> Iterator[Q]:
    if since < until:
        *finer, grain = grains
        first, last = math.ceil(since / grain) * grain, until // grain * grain
        if first >= last:
            yield from _iter_rollup_conditions(since, until, tuple(finer))
        else:
            yield from _iter_rollup_conditions(since, first, tuple(finer))
            yield Q(grain=grain, start__gte=first, start__lt=last)
            yield from _iter_rollup_conditions(last, until, tuple(finer))


def _parse_timestamp(query: Mapping[str, Any], name: str) -> float:
    try:
        timestamp = datetime.fromisoformat(query[name])
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()
    except ValueError, OverflowError:
        raise Invalid(Problem((name,), _("must be a time such as 2027-01-31T14:00:00Z."))) from None
