import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from toolhub.common.errors import ToolhubError
from toolhub.insights.backtest import run_backtest
from toolhub.insights.series_files import Point, read_series

START = datetime(2027, 1, 4, tzinfo=UTC)


def generate_seasonal_series(seed, level, days=30, change=lambda hours, value: value):
    """Return five-minute points with a daytime peak and lower weekend volume."""
    rng, points = random.Random(seed), []
    for step in range(days * 288):
        at = START + timedelta(minutes=5 * step)
        mean = level * (1.05 - math.cos(step / 288 * 2 * math.pi)) * (0.7 if at.weekday() > 4 else 1)
        points.append(Point(at, change(step / 12, max(0, round(rng.gauss(mean, math.sqrt(mean) + mean / 20))))))
    return points


@pytest.mark.parametrize("level", [0.3, 20, 3000])
def test_seasonal_series_raises_no_alert(level):
    assert run_backtest(generate_seasonal_series(1, level)) == []


@pytest.mark.parametrize(("factor", "kind"), [(6, "spike"), (0, "drop")])
def test_long_incident_raises_one_alert_at_start(factor, kind):
    [alert] = run_backtest(
        generate_seasonal_series(
            2, 200, change=lambda hours, value: value * factor if 24 * 23 + 10 <= hours < 24 * 23 + 16 else value
        )
    )
    assert (alert["kind"], alert["at"]) == (kind, (START + timedelta(days=23, hours=10)).isoformat())


def test_detector_uses_only_past_points():
    points = generate_seasonal_series(3, 50, change=lambda hours, value: value * 9 if int(hours) % 170 == 60 else value)
    assert (
        run_backtest(points[:4000])
        == [alert for alert in run_backtest(points) if alert["at"] <= points[3999].at.isoformat()]
        != []
    )


def test_read_series_accepts_csv_dialects():
    clean = read_series("timestamp,value\n2027-01-01 00:00:00,5\n2027-01-01 00:05:00,7.5\n")
    assert (
        read_series('Calls\r\n\r\nValue;Timestamp;\r\n"7.5";2027-01-01T00:05;\r\n;;\r\n 5;2027-01-01 00:00;') == clean
    )
    with pytest.raises(ToolhubError, match="thousands point"):
        read_series("timestamp;value\n2027-01-01 00:00;1.200\n2027-01-01 00:05;900\n")
    with pytest.raises(ToolhubError, match="Line 2"):
        read_series("timestamp,value\n01/02/2027 00:00,5\n")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("timestamp,tool,value\n2027-01-03 10:00,a,1\n2027-01-03 10:00,b,2\n2027-01-03 10:05,a,4", [3, 4]),
        ("timestamp,value\n2027-01-03 10:00,1\n2027-01-03 10:05,4\n2027-01-03 10:00,2", [3, 4]),
        (
            "2027-01-03 10:00,1\n2027-01-03 10:30,2\n2027-01-03 10:00,8\n2027-01-03 10:30,8\n2027-01-03 11:00,3",
            [1, 2, 3],
        ),
        ("Time,Count\n2027/1/3 10:00,1\n1798970700000,2\n1798971000.0,3\n2027-01-03 10:15:00 UTC,4", [1, 2, 3, 4]),
    ],
)
def test_duplicate_timestamps_are_summed_unless_clock_reverses(text, values):
    points = read_series(text)
    assert ([point.value for point in points], points[0].seconds) == (values, 1_798_970_400)


@pytest.mark.parametrize("csv_suffix", [",value\n2027-01-03 10:00,1,500", "\tvalue\n2027-01-03 10:00\t1.500"])
def test_read_series_rejects_ambiguous_thousands_separator(csv_suffix):
    with pytest.raises(ToolhubError, match=r"1[,.]500"):
        read_series("timestamp" + csv_suffix)
