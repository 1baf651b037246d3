import csv
import io
import time

from audit.models import Change
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from tests.support.scenario import REFUND_PROPERTIES, make_write_tool


def search_call_ids(scenario, **filters):
    return [
        call["id"]
        for call in scenario.get_user_client("anna").get("/calls", params=filters).raise_for_status().json()["results"]
    ]


def test_argument_search_works_before_and_after_indexing(scenario):
    order, properties = (
        make_unique_name("Order"),
        REFUND_PROPERTIES | {"lines": {"type": "array"}, "card": {"type": "string"}},
    )
    bot = scenario.setup_agent(
        make_write_tool(properties=properties, secret_parameters=["card"]),
        policies=[{"name": "p", "tools": ["*"], "when": "has(args.lines)"}],
    )
    finished = bot.call("refund", {"order_id": order, "amount": 987654.0, "card": "card-4242-4242"})["id"]
    held = bot.call("refund", {"lines": [{"sku": order}]})["id"]
    for _pass in ("before the index", "from the index"):
        assert search_call_ids(scenario, argument=order.lower()) == [held, finished]
        assert (
            search_call_ids(scenario, argument=f"order_id={order}")
            == search_call_ids(scenario, argument="amount = 987654.00")
            == [finished]
        )
        assert search_call_ids(scenario, argument="card-4242-4242") == []
        drain_consumers()


def test_calls_filter_by_any_recorded_field(scenario):
    tool, now = make_unique_name("tool"), time.time()
    distinct_fields = {"model": "m", "source": "s", "upstream_status": 418, "idempotency_key": "k"}
    _plain, special = store_records(
        [
            build_call_record(now, tool),
            build_call_record(now, tool, code="timeout", ms=900.0, cached=True, attempts=3, **distinct_fields),
        ]
    )
    for filters in (
        *({name: value} for name, value in distinct_fields.items()),
        {"min_ms": 800},
        {"only": "cached"},
        {"min_attempts": 2},
        {"cause": "failures"},
    ):
        assert search_call_ids(scenario, tool=tool, **filters) == [special.metadata.id], filters


def test_export_streams_all_matches_and_escapes_formulas(scenario):
    tool = make_unique_name("tool")
    store_records(build_call_record(time.time() - number, tool, subject="=1+1") for number in range(450))
    table = list(
        csv.DictReader(io.StringIO(scenario.get_user_client("anna").get(f"/calls/export?format=csv&tool={tool}").text))
    )
    assert (len({row["id"] for row in table}), len(table), table[0]["subject"]) == (450, 450, "'=1+1")
    assert Change.objects.first().after == {"format": "csv", "filters": {"tool": tool}}
