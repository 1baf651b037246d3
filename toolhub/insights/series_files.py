"""Reads a series of counts from CSV."""

import csv
import math
import re
from datetime import UTC, datetime
from typing import NamedTuple

from toolhub.common.characters import replace_control_characters
from toolhub.common.errors import ToolhubError

MAX_BYTES = 256 * 1024 * 1024
# Header names, in order of precedence.
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "时间")
_VALUE_NAMES = ("value", "count", "calls", "数值")
_DELIMITERS = ",;\t|"
_HOUR_S = 3600


class Point(NamedTuple):
    at: datetime
    value: float

    @property
    def seconds(self) -> float:
        return (self.at if self.at.tzinfo else self.at.replace(tzinfo=UTC)).timestamp()


def read_series(text: str) -> list[Point]:
    """Accept `timestamp` and `value` columns after any title lines, or two columns without a header."""
    lines = text.splitlines()
    header = next((number for number, line in enumerate(lines[:1000]) if _find_column_indexes(line)), None)
    sample = lines[header] if header is not None else next(filter(str.strip, lines), "")
    start, delimiter = 0 if header is None else header + 1, max(_DELIMITERS, key=sample.count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    columns, width = _find_column_indexes(sample) or (0, 1), 2 if header is None else len(_parse_column_names(sample))
    row, raw_values, points = [""], [], []
    try:
        for row in reader:
            timestamp, value = (row[column].strip() if column < len(row) else "" for column in columns)
            if any(map(str.strip, row[width:])):
                raise ValueError
            if value:
                raw_values.append(value)
                points.append(_parse_point(timestamp, value))
    except ValueError, csv.Error, OverflowError:
        raise ToolhubError(
            f"Line {start + reader.line_num} must hold a timestamp such as 2027-01-31 14:05:00 and a "
            f"count such as 1500 or 0.25, and not {replace_control_characters(delimiter.join(row))[:100]!r}."
        ) from None
    # The dot may be a decimal point or a thousands separator, and the values differ by a factor of 1,000.
    dotted = [value for value in raw_values if "." in value]
    if delimiter != "," and dotted and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value) for value in dotted):
        raise ToolhubError(f"{dotted[0]} may hold a thousands point. Save the values without one.")
    if not points:
        raise ToolhubError("The file holds no rows of timestamp and value.")
    return _merge_duplicate_timestamps(points)


def _parse_column_names(line: str) -> list[str]:
    return [name.strip(' "').lower() for name in line.split(max(_DELIMITERS, key=line.count))]


def _find_column_indexes(line: str) -> tuple[int, int] | None:
    names = _parse_column_names(line)
    times, values = (
        [names.index(name) for name in accepted_names if name in names]
        for accepted_names in (_TIME_NAMES, _VALUE_NAMES)
    )
    if values and "timestamp" not in names and {"date", "time"} <= set(names):
        raise ToolhubError("The date and the time must be in one column, named timestamp.")
    return (times[0], values[0]) if times and values else None


def _parse_point(timestamp: str, value: str) -> Point:
    if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", timestamp):
        at = datetime.fromtimestamp(float(timestamp) / (1000 if timestamp.isdecimal() and timestamp[12:] else 1), UTC)
    elif parts := re.fullmatch(r"(\d{4})/(\d\d?)/(\d\d?)(?: (\d\d?):(\d\d)(?::(\d\d))?)?", timestamp):
        at = datetime.fromisoformat("{}-{:0>2}-{:0>2} {:0>2}:{:0>2}:{:0>2}".format(*parts.groups("0")))
    else:
        at = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", timestamp))
    if not 0 <= float(value) < math.inf:
        raise ValueError
    return Point(at, float(value))


def _merge_duplicate_timestamps(points: list[Point]) -> list[Point]:
    """Sum rows with the same timestamp, except in the hour that repeats when daylight saving time ends."""
    sums: dict[float, Point] = {}
    previous = repeats_until = -math.inf
    for point in points:
        at = point.seconds
        if at < previous:
            repeats_until = previous if at in sums and _HOUR_S / 2 <= previous - at < _HOUR_S else -math.inf
        if at not in sums:
            sums[at] = point
        elif at > repeats_until:
            sums[at] = point._replace(value=sums[at].value + point.value)
        previous = at
    return [sums[at] for at in sorted(sums)]
