import json
import time
from datetime import datetime

import pytest
from django.db import transaction

from audit.consumers import acquire_transaction_lock, get_position
from audit.models import Alert, Position
from benchmarks.harness import wait_until
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.scenario import get_outcome, make_read_tool
from toolhub.execution.coordination.valkey import get_blocking_client
from toolhub.insights.backtest import run_backtest
from toolhub.insights.baselines import detect_anomalies
from toolhub.insights.models import HOUR
from toolhub.insights.series_files import read_series

TUNING_SERIES = """
    nyc_taxi Twitter_volume_AAPL Twitter_volume_CVS Twitter_volume_GOOG ec2_network_in_257a54 occupancy_6005
    art_daily_jumpsup art_daily_small_noise
"""


@pytest.mark.parametrize(("is_tuning_set", "min_detected", "max_false"), [(True, 16, 12), (False, 10, 13)])
def test_detector_keeps_documented_score(public_data, is_tuning_set, min_detected, max_false):
    detected_count = false_alert_count = 0
    for name, spans in json.loads((public_data / "volume/windows.json").read_text()).items():
        if (name.removesuffix(".csv") in TUNING_SERIES.split()) != is_tuning_set:
            continue
        alerts = [
            datetime.fromisoformat(alert["at"])
            for alert in run_backtest(read_series((public_data / "volume" / name).read_text()))
        ]
        windows = [tuple(map(datetime.fromisoformat, span)) for span in spans]
        detected_count += sum(any(start <= at <= end for at in alerts) for start, end in windows)
        false_alert_count += sum(not any(start <= at <= end for start, end in windows) for at in alerts)
    assert (detected_count >= min_detected, false_alert_count <= max_false) == (True, True), (
        detected_count,
        false_alert_count,
    )


@pytest.fixture
def baseline_history(scenario, detector_lock):
    """Store a history of 100 calls per day for one tool, and suspend the scheduler so that only the test runs the
    detector.
    """
    # `now` is in the middle of a step, so that a test's calls do not span two steps.
    tool, agent, now = make_unique_name("tool"), make_unique_name("agent"), (time.time() // HOUR - 8) * HOUR + 22.5 * 60
    with scenario.suspend_processes("scheduler"):
        wait_until(lambda: not get_blocking_client().llen("toolhub-jobs"))
        detector_lock.release()
        with transaction.atomic():
            acquire_transaction_lock("baselines", wait=True)
            Position.objects.filter(follower="baselines").delete()
        store_records(build_call_record(now - 600 - 864 * number, tool, agent) for number in range(800))
        yield tool, agent, now
    Position.objects.filter(follower="baselines").delete()


def detect_alerts(calls, now):
    store_records(calls)
    drain_consumers()
    wait_until(lambda: detect_anomalies(now) or get_position("baselines") > now - 400)
    detect_anomalies(now)
    return list(Alert.objects.filter(detail__isnull=False).order_by("id"))


@pytest.mark.parametrize(
    ("response", "outcome"), [("alert", "success"), ("throttle", "rate_limited"), ("suspend", "suspended")]
)
def test_thousandfold_spike_alerts_within_two_minutes(scenario, baseline_history, response, outcome):
    tool, agent, now = baseline_history
    scenario.setup_agent(make_read_tool())
    scenario.apply_config(
        agents=[{"name": agent, "roles": ["support"], "on_anomaly": response, "throttled_rate_limit": 1}],
        channels=[
            {"name": "chat", "kind": "slack", "url": f"{scenario.service.url}/hook", "allow_private_network": True}
        ],
    )
    # 100,000 calls per day for 95 s. Rollups and the detector's interval take the rest of the two minutes.
    burst = (build_call_record(now - number * 0.864, tool, agent) for number in range(110))
    [alert] = [alert for alert in detect_alerts(burst, now) if alert.detail["cause"] == agent]
    assert (alert.kind, alert.detail["tools"], alert.detail["agents"]) == ("spike", [tool], [agent])
    wait_until(
        lambda: any(
            f"/alerts/{alert.pk}/" in request.json["text"] for request in scenario.service.get_requests("/hook")
        )
    )
    bot = scenario.create_agent_client(agent)
    assert [get_outcome(bot.call("get_order")) for _call in range(2)][1] == outcome


@pytest.mark.parametrize(
    ("call_options", "kind"),
    [({"code": "timeout"}, "failures"), ({"code": "forbidden"}, "refusals"), ({"ms": 900.0}, "latency")],
)
def test_outcome_anomaly_raises_one_mutable_alert(scenario, baseline_history, call_options, kind):
    tool, agent, now = baseline_history
    source = make_unique_name("source")

    def detect_tool_alerts(at):
        calls = (build_call_record(at - number, tool, agent, source=source, **call_options) for number in range(8))
        return [
            alert for alert in detect_alerts(calls, at + 400) if tool in alert.detail["tools"] and alert.kind == kind
        ]

    [alert] = detect_tool_alerts(now)
    assert (detect_tool_alerts(now + 300), alert.detail["behind"]) == ([alert], [[agent, 8]])
    assert scenario.get_user_client("anna").post(f"/alerts/{alert.pk}/mute", json={"hours": 24}).status_code == 200
    assert detect_tool_alerts(now + 3 * HOUR) == [alert]
    Alert.objects.update(muted_until=None)
    assert len(detect_tool_alerts(now + 6 * HOUR)) == 2


@pytest.mark.parametrize(("is_acknowledged", "kinds"), [(False, ["failures"]), (True, ["failures", "spike"])])
def test_retry_spike_joins_open_alert_and_suspends_agent(scenario, baseline_history, is_acknowledged, kinds):
    tool, agent, now = baseline_history
    scenario.apply_config(agents=[{"name": agent, "on_anomaly": "suspend"}])
    source = make_unique_name("source")

    def detect_tool_alerts(at, count):
        calls = (
            build_call_record(at - number / 2, tool, agent, source=source, code="timeout") for number in range(count)
        )
        return [alert for alert in detect_alerts(calls, at + 400) if tool in alert.detail["tools"]]

    [first] = detect_tool_alerts(now, 6)
    if is_acknowledged:
        scenario.get_user_client("anna").post(f"/alerts/{first.pk}/acknowledge").raise_for_status()
    alerts = detect_tool_alerts(now + 600, 200)
    assert ([alert.kind for alert in alerts], alerts[-1].detail["stopped"]) == (kinds, agent)
    assert alerts[0].detail.get("also") == (None if is_acknowledged else ["spike"])
